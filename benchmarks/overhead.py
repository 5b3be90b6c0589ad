"""evalrun's CPU time for each engine step, with 1,024 samples running: python -m benchmarks.overhead

The real vLLM client of evalrun, its loop, scheduler and run folder work against a simulated engine host, whose own time
is taken off. A poll brings one step, which is the dearest case: after a delay, one poll serves several.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from evalrun.config.compose import load_settings
from evalrun.config.settings import Schedule
from evalrun.engines.simulated import SimulatedEngine
from evalrun.engines.vllm.engine import Launch, VllmEngine
from evalrun.engines.vllm.wire import Abort, Message, Ready, Steps, Submit, pack, unpack
from evalrun.planning.load import LengthPrior
from evalrun.planning.step_cost import StepCost
from evalrun.runner.loop import Draft, generate
from evalrun.samples import Answer, Request, SampleId
from evalrun.scheduling.scheduler import make_scheduler
from evalrun.scheduling.view import Capacity, Update
from evalrun.store.folder import RunFolder
from evalrun.store.writer import Writer

_TARGET_MS = 1.0
_CAPACITY = Capacity(kv_tokens=2_740_032, block_tokens=64, max_num_seqs=1024)
_COST = StepCost(1.3e-3, 1.25e-5, 1.2e-3, 4.8e-6, 1.1e-8, 3.9e-10)
"""About a 1.5B model on an H100."""
_PRIOR = LengthPrior(2000, 0.5, 0.12)
_PROBLEMS, _PROMPT_TOKENS, _MAX_TOKENS = 500, 150, 32768
_OUTLOOK_SECONDS = 3.0


class SimulatedHost:
    """Stands where the process that hosts vLLM would."""

    def __init__(self, lengths: dict[int, int]) -> None:
        self._lengths = lengths
        self._remaining: dict[SampleId, int] = {}
        self.engine = SimulatedEngine(_CAPACITY, _COST, self._remaining)
        self.command_seconds = self.step_seconds = 0.0
        self._ready = False

    def send(self, message: Message) -> None:
        pack(message)
        started = time.process_time()
        if isinstance(message, Submit):
            sample = SampleId("", str(message.ticket), message.ticket)
            self._remaining[sample] = self._lengths[message.seed] - (len(message.tokens) - _PROMPT_TOKENS)
            self.engine.submit(Request(sample, range(len(message.tokens)), message.max_tokens, message.seed), ())
        elif isinstance(message, Abort):
            self.engine.abort([SampleId("", str(ticket), ticket) for ticket in message.tickets])
        self.command_seconds += time.process_time() - started

    def receive(self, wait_seconds: float) -> list[Message]:
        if not self._ready:
            self._ready = True
            return [Ready(_CAPACITY.kv_tokens, _CAPACITY.block_tokens, _CAPACITY.max_num_seqs, 1)]
        started = time.process_time()
        packed = self._step()
        self.step_seconds += time.process_time() - started
        return list(unpack(bytearray(packed)))

    def _step(self) -> bytes:
        update = self.engine.poll()
        outputs: Any = [(sample.round, list(tokens), reason) for sample, tokens, reason in update.outputs]
        usage = (update.used_tokens or 0) / _CAPACITY.kv_tokens
        return pack(Steps(outputs, update.steps, update.preemptions, update.recomputed_tokens, usage))


class TimedEngine(VllmEngine):
    poll_seconds = 0.0

    def poll(self) -> Update:
        started = time.process_time()
        update = super().poll()
        self.poll_seconds += time.process_time() - started
        return update


def work(samples: int) -> tuple[dict[SampleId, Draft], dict[int, int]]:
    """The drafts, and each one's length by its seed."""
    random = np.random.default_rng(0)
    logs = random.normal(0, _PRIOR.between_variance**0.5, _PROBLEMS)
    drafts, lengths = {}, {}
    for seed in range(samples):
        sample = SampleId("task", str(seed % _PROBLEMS), seed // _PROBLEMS)
        drafts[sample] = Draft(Request(sample, range(_PROMPT_TOKENS), _MAX_TOKENS, seed))
        log = logs[seed % _PROBLEMS] + random.normal(0, _PRIOR.within_variance**0.5)
        lengths[seed] = int(_PRIOR.median_tokens * np.exp(log))
    return drafts, lengths


def measure(schedule: Schedule, samples: int, steps: int, folder: Path) -> Sequence[float]:
    """The mean batch, then mean milliseconds: a simulated step, our reading of it, and the rest of our work."""
    settings, (drafts, lengths) = load_settings(["task=math_500"]), work(samples)
    host, writer = SimulatedHost(lengths), Writer(RunFolder.create(folder, {}))
    with mock.patch("evalrun.engines.vllm.engine.HostProcess", return_value=host):
        engine = TimedEngine(Launch({}, settings.sampling, False, (), writer.engine_log, 60), print)
    scheduler = make_scheduler(schedule, _CAPACITY, [draft.job for draft in drafts.values()], {"task": _PRIOR}, _COST)

    started, tokens, checkpointed, looked = time.process_time(), 0, 0.0, 0.0
    for _, step in zip(range(steps), generate(engine, scheduler, drafts), strict=False):
        tokens += step.generated_tokens
        for sample, reason in step.finished:
            answer = drafts.pop(sample).tokens
            writer.add_answer(Answer(sample, "text" * len(answer), len(answer), reason), answer)
        now = host.engine.now()
        if now - checkpointed > settings.checkpoint_every:
            writer.checkpoint({sample: draft.tokens[:] for sample, draft in drafts.items() if draft.tokens})
            checkpointed = now
        if now - looked > _OUTLOOK_SECONDS:
            scheduler.outlook()
            looked = now
    rest_seconds = time.process_time() - started - engine.poll_seconds - host.command_seconds
    seconds = (host.engine.now(), engine.poll_seconds - host.step_seconds, rest_seconds)
    writer.close()
    return tokens / steps, *(1000 * part / steps for part in seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int, default=6000)
    steps = parser.parse_args().steps
    print("| Schedule | Samples | Mean batch | Simulated step | Reading | The rest | Share of a step |")
    print("|---" + "|--:" * 6 + "|")
    runs: tuple[tuple[Schedule, int], ...] = (("adaptive", 8000), ("adaptive", 43000), ("off", 8000))
    worst_ms = 0.0
    for schedule, samples in runs:
        with tempfile.TemporaryDirectory() as folder:
            batch, step_ms, reading_ms, rest_ms = measure(schedule, samples, steps, Path(folder))
        ours_ms = reading_ms + rest_ms
        times = f"{step_ms:.1f} ms | {reading_ms:.2f} ms | {rest_ms:.2f} ms | {ours_ms / step_ms:.1%}"
        print(f"| {schedule} | {samples:,} | {batch:,.0f} | {times} |", flush=True)
        worst_ms = max(worst_ms, ours_ms)
    sys.exit(0 if worst_ms < _TARGET_MS else 1)


if __name__ == "__main__":
    main()
