"""The parent's end of one replica's process."""

import contextlib
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from multiprocessing import Pipe

from evalrun.grading.interpreter import import_path
from evalrun.launch.assignment import Assignment, Failure

# With the parent's own last steps, everything has ended within 10 s of a signal.
_STOP_SECONDS = 8.0
_STDERR = 2


class WorkerProcess:
    def __init__(self, assignment: Assignment) -> None:
        self.assignment = assignment
        self._last_words: Failure | None = None
        packed = assignment.pack()
        self._connection, theirs = Pipe()
        with theirs:
            # In a session of its own it gets one Ctrl-C from us, and not a second from the terminal.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "evalrun.launch.worker", str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=_STDERR,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        # A worker that is dead already shows as a failure.
        with contextlib.suppress(ConnectionError):
            self._connection.send(import_path())
            self._connection.send_bytes(packed)

    @property
    def ended(self) -> bool:
        return self._process.poll() is not None

    def notes(self) -> Iterator[str]:
        """Those that have arrived. Never blocks."""
        with contextlib.suppress(EOFError, OSError):
            while self._connection.poll():
                if isinstance(message := self._connection.recv(), Failure):
                    self._last_words = message
                else:
                    yield message

    @property
    def failure(self) -> Failure | None:
        """Known once it has ended and its notes are read."""
        if not (code := self._process.returncode):
            return None
        cause = f"was ended by a signal ({signal.strsignal(-code)})" if code < 0 else f"crashed with status {code}"
        return self._last_words or Failure(f"Its process {cause}.")

    @staticmethod
    def stop_all(workers: Sequence["WorkerProcess"]) -> None:
        """Each gets the time to write its checkpoint."""
        deadline = time.monotonic() + _STOP_SECONDS
        for worker in workers:
            worker._process.terminate()
        for worker in workers:
            try:
                worker._process.wait(max(0, deadline - time.monotonic()))
            except subprocess.TimeoutExpired:
                worker._process.kill()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    worker._process.wait(0.2)
            worker._connection.close()
