"""Ending the host's process group."""

import contextlib
import os
import time

import psutil

_EXIT_SECONDS = 3


def end_group(leader: int) -> None:
    """Kills the group's other processes and waits for them, so that the next engine finds their memory free.

    Python's resource tracker is spared. Once the others are gone it removes vLLM's files from /dev/shm, and exits.
    """
    deadline = time.monotonic() + _EXIT_SECONDS
    while (members := _members(leader)) and time.monotonic() < deadline:
        for member in members:
            with contextlib.suppress(psutil.Error):
                member.kill()
        time.sleep(0.05)


def _members(leader: int) -> list[psutil.Process]:
    members = []
    for pid in set(psutil.pids()) - {os.getpid()}:
        with contextlib.suppress(OSError, psutil.Error):
            if os.getpgid(pid) == leader and (process := psutil.Process(pid)).status() != psutil.STATUS_ZOMBIE:
                members += [] if "multiprocessing.resource_tracker" in " ".join(process.cmdline()) else [process]
    return members
