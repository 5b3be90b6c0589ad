"""The `engine` group."""

from typing import Literal

from pydantic import PositiveFloat

from evalrun.config.section import Section


class EngineSettings(Section):
    name: Literal["vllm"]
    stall_seconds: PositiveFloat
    """An engine that has work and says nothing for this long is taken to hang."""
