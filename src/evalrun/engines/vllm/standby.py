"""A host that imports vLLM while evalrun still loads the problems. Each takes ten seconds or more."""

import contextlib
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from evalrun.engines.vllm.process import HostProcess

_ENGINE_VARIABLES = ("VLLM_", "EVALRUN_", "CUDA_", "HIP_")
_waiting: list[tuple[Mapping[str, str], HostProcess]] = []


@contextlib.contextmanager
def standing_by(environment: Mapping[str, str]) -> Iterator[None]:
    """It touches no GPU until it is told what to load."""
    with tempfile.NamedTemporaryFile(prefix="evalrun-", suffix=".log") as log:
        _waiting.append((environment, HostProcess(environment, Path(log.name))))
        try:
            yield
        finally:
            while _waiting:
                _waiting.pop()[1].close()


def start_host(environment: Mapping[str, str], log_file: Path) -> HostProcess:
    """vLLM reads its variables on import, so a host that was started with others will not do."""
    if _waiting:
        started_with, host = _waiting.pop()
        if host.is_alive and _own(started_with) == _own(environment):
            host.log_to(log_file)
            return host
        host.close()
    return HostProcess(environment, log_file)


def _own(environment: Mapping[str, str]) -> dict[str, str]:
    """Libraries that evalrun has imported in the meantime set further variables, which the engine can do without."""
    return {name: value for name, value in environment.items() if name.startswith(_ENGINE_VARIABLES)}
