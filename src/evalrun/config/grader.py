"""The `grader.*` settings."""

from pydantic import PositiveInt

from evalrun.config.section import Section


class GraderSettings(Section):
    workers: PositiveInt | None = None
    unconfined: bool = False
