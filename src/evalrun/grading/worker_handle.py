"""The pool's end of one worker process."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
from multiprocessing.connection import Pipe
from typing import Any

import psutil

from evalrun.grading.interpreter import import_path, last_line
from evalrun.grading.job import Finding, Job, Setup

# Not multiprocessing's own start: that would import the caller's __main__ again.
_BOOT = """\
import sys
sys.path[:] = sys.argv[3:]
from evalrun.grading.worker import main
main(int(sys.argv[1]), int(sys.argv[2]))"""
_ENVIRONMENT = {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
_LOOK_SECONDS = 0.25
# Importing torch from a cluster's shared file system can take minutes.
_START_SECONDS = 900


class WorkerFailure(Exception):
    """The worker died or hung."""


class WorkerHandle:
    """The kernel kills the worker when the thread that made this handle ends, however it ends."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._connection, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _BOOT, str(theirs.fileno()), str(os.getpid()), *import_path()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=self._log,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
                env=os.environ | _ENVIRONMENT,
            )

    def set_up(self) -> None:
        self._ask(self._setup, _START_SECONDS)

    def grade(self, job: Job) -> Finding:
        finding: Finding = self._ask(job, self._setup.options.patience)
        return finding

    def kill(self) -> None:
        """Safe from any thread."""
        if self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def close(self) -> None:
        self.kill()
        self._process.wait()
        self._connection.close()
        self._log.close()

    def _ask(self, message: object, patience_seconds: float) -> Any:
        try:
            self._connection.send(message)
            self._await_reply(patience_seconds)
            return self._connection.recv()
        except (OSError, EOFError, psutil.Error):
            raise WorkerFailure(self._cause_of_death()) from None

    def _await_reply(self, patience_seconds: float) -> None:
        """Counts CPU time and idle looks, so that neither a busy node nor a suspended job uses up the patience."""
        first_seconds = last_seconds = None
        still_looks = 0
        while not self._connection.poll(_LOOK_SECONDS):
            seconds = sum(psutil.Process(self._process.pid).cpu_times()[:2])
            first_seconds = seconds if first_seconds is None else first_seconds
            still_looks = still_looks + 1 if seconds == last_seconds else 0
            last_seconds = seconds
            # A code worker's time grows with the tests, and its programs have limits of their own.
            spinning = self._setup.confinement is None and seconds - first_seconds > patience_seconds
            if spinning or still_looks * _LOOK_SECONDS > patience_seconds:
                raise WorkerFailure(f"the grader hung for {patience_seconds:g} s (grader.patience)")

    def _cause_of_death(self) -> str:
        # Python closes the connection before it has printed its exception.
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(timeout=5)
        if (code := self._process.returncode) is not None and code < 0:
            return f"the grader died: {signal.strsignal(-code)}"
        return f"the grader failed: {last_line(self._log) or 'no message'}"
