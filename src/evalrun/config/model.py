"""The `model` group."""

from typing import Any

from pydantic import Field

from evalrun.config.section import Section


class ModelSettings(Section):
    name: str
    """The preset's name, or the last part of the id."""
    id: str = Field(min_length=1)
    """A hub id, or the absolute path of a folder."""
    revision: str | None = Field(default=None, coerce_numbers_to_str=True)
    system_prompt: str | None = None
    shape: dict[str, Any] | None = None
    """The fields of config.json that planning needs, so that a preset plans offline."""
    length_scale: float = Field(default=1.0, gt=0, le=100)
    """How long its answers are beside a reasoning model's, which the tasks' profiles describe."""
