"""The `hardware` group."""

from pydantic import PositiveFloat, PositiveInt

from evalrun.config.section import Section


class HardwareSettings(Section):
    name: str
    gpus: PositiveInt | None = None
    memory_gib: PositiveFloat | None = None
