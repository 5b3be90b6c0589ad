"""The system calls that Python's library lacks."""

import contextlib
import ctypes
import os
import signal
import sys
from pathlib import Path

JOB_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
"""Slurm can send these to every process of a job, whatever its session."""

_libc = ctypes.CDLL(None, use_errno=True)
_PR_SET_PDEATHSIG = 1
_PR_SET_NO_NEW_PRIVS = 38


def syscall(number: int, *arguments: int | bytes) -> int:
    return _call("syscall", number, *arguments)


def prctl(option: int, first: int = 0, second: int | bytes = 0) -> int:
    return _call("prctl", option, first, second, 0, 0)


def renounce_privileges() -> None:
    """What Landlock and seccomp ask of a process that is not root."""
    prctl(_PR_SET_NO_NEW_PRIVS, 1)


def die_with(parent_pid: int) -> None:
    """Have the kernel kill this process when the thread that started it ends."""
    if sys.platform == "linux":
        prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent_pid:
        os._exit(1)


def yield_memory_first() -> None:
    """If the node runs out of memory, the kernel should take this process and spare the engine."""
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")


def _call(function: str, *arguments: int | bytes) -> int:
    result: int = getattr(_libc, function)(*(ctypes.c_long(a) if isinstance(a, int) else a for a in arguments))
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, f"{function}({arguments[0]!r}): {os.strerror(code)}")
    return result
