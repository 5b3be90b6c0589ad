"""Who is working on a run. File locks are not dependable on NFS or Lustre, so a claim is a file with a pulse.

Should two workers ever run at once all the same, work is wasted but nothing is damaged: each has its own files.
"""

import contextlib
import os
import socket
import threading
import time
import uuid
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Self

import msgspec
import psutil

from evalrun.errors import BadInput
from evalrun.store.folder import RunFolder
from evalrun.store.lines import pretty, replace_file
from evalrun.store.records import Pulse, Tally

WHOLE_RUN = "run"
PULSE_SECONDS = 2.0
SILENCE_SECONDS = 15.0
"""How long a claim from another host is watched for a sign of life."""
STALE_SECONDS = 120.0
"""Beyond this age, such a claim is dead without watching, even if the hosts' clocks differ a little."""


class AlreadyRunning(BadInput):
    """Someone else is at work on the run."""


def shard_scope(shard: int, shards: int) -> str:
    return f"shard {shard}/{shards}"


class Claim:
    """A context in which no other live process holds a `scope` that `conflicts` with ours."""

    def __init__(
        self,
        folder: RunFolder,
        scope: str = WHOLE_RUN,
        conflicts: Callable[[str], bool] = lambda scope: True,
        seat: str = "",
    ) -> None:
        self._folder, self.scope, self._conflicts, self.seat = folder, scope, conflicts, seat
        self._file = folder.path / "claims" / f"{uuid.uuid4().hex}.json"
        self._released = threading.Event()
        self._beating = threading.Thread(target=self._keep_beating, daemon=True)
        self.phase = ""
        self.tally: Tally | None = None

    def __enter__(self) -> Self:
        # Announcing before looking means that of two who come together, at least one sees the other.
        try:
            self._file.parent.mkdir(exist_ok=True)
            self._beat()
        except OSError as error:
            raise BadInput(
                f"Cannot write to {self._folder.path}: {error.strerror}. Mend that and try again."
            ) from error
        self._beating.start()
        try:
            self._clear_rivals()
        except BaseException:
            self.release()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()

    def release(self) -> None:
        self._released.set()
        self._beating.join()
        self._file.unlink(missing_ok=True)

    def _clear_rivals(self) -> None:
        rivals = {
            file: pulse
            for file, pulse in _read_pulses(self._folder).items()
            if file != self._file and self._conflicts(pulse.scope)
        }
        if owner := _first_alive(self._folder, rivals):
            raise AlreadyRunning(
                f"The run in {self._folder.path} is already running, as process {_pid(owner)} on {owner.host}. "
                "Wait for it, stop it, or choose another run_dir."
            )
        for file in rivals:
            file.unlink(missing_ok=True)

    def _beat(self) -> None:
        pulse = Pulse(
            time=time.time(),
            host=socket.gethostname(),
            process=_process_name(os.getpid()),
            scope=self.scope,
            phase=self.phase,
            tally=self.tally,
            seat=self.seat,
        )
        replace_file(self._file, pretty(pulse), durable=False)

    def _keep_beating(self) -> None:
        while not self._released.wait(PULSE_SECONDS):
            # A full disk is reported by whoever stores the answers.
            with contextlib.suppress(OSError):
                self._beat()


def live_pulses(folder: RunFolder) -> list[Pulse]:
    """The claims that look alive, without waiting."""
    return [pulse for pulse in _read_pulses(folder).values() if _is_alive(pulse) is not False]


def _read_pulses(folder: RunFolder) -> dict[Path, Pulse]:
    pulses = {}
    for file in folder.path.glob("claims/[!.]*.json"):
        with contextlib.suppress(OSError, msgspec.MsgspecError):
            pulses[file] = msgspec.json.decode(file.read_bytes(), type=Pulse)
    return pulses


def _first_alive(folder: RunFolder, pulses: Mapping[Path, Pulse]) -> Pulse | None:
    deadline = time.monotonic() + SILENCE_SECONDS
    while True:
        now = {file: pulse for file, pulse in _read_pulses(folder).items() if file in pulses}
        states = {file: _is_alive(pulse) for file, pulse in now.items()}
        for file, pulse in now.items():
            if states[file] or (states[file] is None and pulse.time != pulses[file].time):
                return pulse
        if None not in states.values() or time.monotonic() > deadline:
            return None
        time.sleep(PULSE_SECONDS / 4)


def _is_alive(pulse: Pulse) -> bool | None:
    """None where only waiting can tell."""
    if pulse.process.startswith(_process_table()):
        try:
            alive = psutil.Process(_pid(pulse)).status() != psutil.STATUS_ZOMBIE
            return alive and _process_name(_pid(pulse)) == pulse.process
        except (psutil.Error, OSError):
            # /proc may hide other users' processes.
            if not psutil.pid_exists(_pid(pulse)):
                return False
    return None if time.time() - pulse.time < STALE_SECONDS else False


def _process_table() -> str:
    """Equal for processes that can see each other's ids: containers on one host cannot."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot}/{Path('/proc/self/ns/pid').stat().st_ino}/"
    except OSError:
        return f"{socket.gethostname()}/"


def _process_name(pid: int) -> str:
    """With the start time, since ids are reused. In ticks since boot, which setting the clock does not move."""
    stat = Path(f"/proc/{pid}/stat")
    started = stat.read_text().rpartition(")")[2].split()[19] if Path("/proc/self").exists() else 0
    return f"{_process_table()}{started}/{pid}"


def _pid(pulse: Pulse) -> int:
    return int(pulse.process.rpartition("/")[2])
