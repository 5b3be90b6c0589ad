"""The devices that a plan is for."""

import psutil

from evalrun.config.hardware import HardwareSettings
from evalrun.errors import BadInput
from evalrun.planning.machine import GIB, Machine


def read_machine(hardware: HardwareSettings) -> Machine:
    if hardware.card is None:
        ram = psutil.virtual_memory()
        return Machine(None, 0, ram.total, ram.total - ram.available)
    return Machine(hardware.card, hardware.gpus or 1, int((hardware.memory_gib or 0) * GIB))


def require_present(hardware: HardwareSettings) -> None:
    if hardware.card is not None and not read_machine(hardware).devices:
        raise BadInput(f"hardware={hardware.name}, but no such GPU is visible here.")
