"""The `hardware` group."""

from typing import Literal

from pydantic import Field, PositiveFloat

from evalrun.config.section import Section


class Card(Section):
    """A kind of GPU, from its maker's data sheet."""

    title: str
    vendor: Literal["nvidia", "amd"] = "nvidia"
    bandwidth_gb_s: float = Field(ge=1)
    tflops: float = Field(ge=0.1)
    """Dense 16-bit matrix products."""
    capability: PositiveFloat
    """CUDA's compute capability, or the figure that ROCm reports in its place."""
    link: Literal["fabric", "pcie"] = "pcie"
    """Between the cards of a node. `fabric` is NVLink or Infinity Fabric."""


class HardwareSettings(Section):
    name: str
    gpus: int | None = Field(default=None, ge=1, le=4096)
    memory_gib: float | None = Field(default=None, gt=0, le=1e6)
    """Of one device, as CUDA reports it: a little below the nameplate."""
    card: Card | None = None
    """None for `auto` and `cpu`."""
