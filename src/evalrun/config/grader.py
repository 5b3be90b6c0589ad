"""The `grader.*` settings."""

from pydantic import Field, PositiveInt

from evalrun.config.duration import Seconds
from evalrun.config.section import Section


class GraderSettings(Section):
    workers: PositiveInt | None = None
    """None follows the CPUs and the memory that the job was given."""
    time_limit: Seconds = 6.0
    """CPU time for one test of a program. 6 s is LiveCodeBench's."""
    memory_gib: float = Field(default=4, ge=0.25, le=1024)
    """A program's address space."""
    float_tolerance: float = Field(default=0, ge=0, lt=1)
    """The absolute or relative error allowed where a test expects a decimal fraction. LiveCodeBench allows none."""
    patience: Seconds = 60.0
    """How long a worker may spend on one text answer, or stand still, before it counts as hung."""
    unconfined: bool = False
    """Run programs even where the kernel cannot confine them."""
