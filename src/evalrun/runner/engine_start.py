"""Starts the engine that the settings ask for, and records what it turned out to hold."""

import contextlib
import socket
import time
from collections.abc import Callable
from pathlib import Path

from evalrun.config.settings import Settings
from evalrun.discovery.machine import read_machine
from evalrun.engines.diagnosis import Diagnosis
from evalrun.engines.protocol import Engine
from evalrun.engines.vllm.engine import Launch, VllmEngine, environment
from evalrun.engines.vllm.standby import standing_by
from evalrun.errors import EvalrunError
from evalrun.planning.plan import Plan, ServerFacts
from evalrun.runner.identity import find_earlier
from evalrun.runner.prepare import Prepared
from evalrun.runner.startup import plan_after_death, start_engine
from evalrun.store.lines import unpack_tokens
from evalrun.store.records import EngineStarted

OpenEngine = Callable[[Prepared, Plan, Path, Callable[[str], None]], Engine]
"""Gets the plan to follow, a file for the engine's log, and a function to call often while it waits."""


def open_engine(prepared: Prepared, plan: Plan, log_file: Path, while_starting: Callable[[str], None]) -> Engine:
    settings, machine = prepared.settings, prepared.machine
    if plan.server:
        return _connect(prepared, plan.server, while_starting)
    launch = Launch(
        engine_args={**plan.vllm_args, "model": str(prepared.model.folder)},
        sampling=settings.sampling,
        on_cpu=machine.is_cpu,
        devices=machine.devices[: plan.gpus_per_replica],
        log_file=log_file,
        stall_seconds=settings.engine.stall_seconds,
    )
    return VllmEngine(launch, while_starting)


def head_start(settings: Settings) -> contextlib.AbstractContextManager[None]:
    """For a new run on one device, whose engine is sure to be needed and whose variables no plan can change."""
    # Whatever is wrong here, `prepare` reports.
    with contextlib.suppress(EvalrunError):
        if settings.engine.name == "vllm" and not find_earlier(settings):
            machine = read_machine(settings.hardware)
            if machine.gpus <= 1:
                return standing_by(environment(machine.devices[:1], on_cpu=machine.is_cpu))
    return contextlib.nullcontext()


def _connect(prepared: Prepared, planned: ServerFacts, while_waiting: Callable[[str], None]) -> Engine:
    """The server may have been restarted since the plan was made, with other arguments."""
    from evalrun.engines.server.engine import ServerEngine
    from evalrun.engines.server.probe import NoServer, probe

    settings = prepared.settings
    try:
        server = probe(settings.engine, settings.require_model().id, while_waiting)
    except NoServer as error:
        raise EvalrunError(f"{error} Nothing is lost: the same command goes on.") from error
    length = max(
        len(unpack_tokens(problem.prompt_tokens)) + problem.max_tokens for problem in prepared.problems.values()
    )
    if (server.max_model_len or length) < length:
        raise EvalrunError(
            f"The server's --max-model-len is now {server.max_model_len:,}, and this run needs {length:,}. "
            "Restart it with that, and resume."
        )
    if server.kv_tokens and planned.kv_tokens and server.kv_cache_dtype != planned.kv_cache_dtype:
        raise EvalrunError(
            f"The server's --kv-cache-dtype is now {server.kv_cache_dtype}, and was {planned.kv_cache_dtype}. "
            "Restart it as it was, and resume."
        )
    return ServerEngine(settings.engine, server, settings.sampling, length)


class Starter:
    """Once a start has needed a safer plan, restarts keep that plan."""

    def __init__(
        self,
        prepared: Prepared,
        start: Callable[[Plan], Engine],
        notify: Callable[[str], None],
        record: Callable[[EngineStarted], None],
        waiting: Callable[[], None],
    ) -> None:
        self._machine, self._plan = prepared.machine, prepared.plan
        self._start, self._notify, self._record, self._waiting = start, notify, record, waiting

    def __call__(self, last_death: Diagnosis | None) -> Engine:
        began = time.time()
        if last_death:
            self._plan = plan_after_death(self._plan, last_death, self._notify)
        engine, self._plan = start_engine(self._plan, self._start, self._notify, self._waiting)
        started = EngineStarted(
            time=time.time(),
            host=socket.gethostname(),
            hardware="CPU" if self._machine.is_cpu else f"{self._plan.gpus_per_replica} x {self._machine.title}",
            start_seconds=time.time() - began,
            predicted_kv_tokens=self._plan.kv_tokens,
            kv_tokens=engine.capacity.kv_tokens,
            engine_args=dict(self._plan.vllm_args),
        )
        self._record(started)
        self._notify(
            f"The engine is up after {started.start_seconds:.0f} s, with {started.kv_tokens:,} tokens of KV cache "
            f"(planned: {started.predicted_kv_tokens:,})."
        )
        return engine
