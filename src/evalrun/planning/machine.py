"""What the planner knows of the devices."""

from dataclasses import dataclass

from evalrun.config.hardware import Card

GIB = 1 << 30


@dataclass(frozen=True)
class Machine:
    card: Card | None
    """None for a CPU."""
    gpus: int
    total_bytes: int
    """Of the smallest GPU, or the RAM."""
    taken_bytes: int = 0
    """What other processes hold, on the GPU that has least to spare."""
    devices: tuple[str, ...] = ()
    """The CUDA_VISIBLE_DEVICES entries of the GPUs in use. Empty if they are a preset's and not at hand."""
    source: str = "preset"
    notes: tuple[str, ...] = ()
    """What was found that the user should hear of."""

    @property
    def is_cpu(self) -> bool:
        return self.card is None

    @property
    def free_bytes(self) -> int:
        return self.total_bytes - self.taken_bytes
