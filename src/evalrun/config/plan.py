"""The `plan.*` settings."""

from typing import Literal

from pydantic import Field

from evalrun.config.section import Section


class PlanSettings(Section):
    vllm_version: str | None = Field(default=None, coerce_numbers_to_str=True)
    compile_cache: Literal["cold", "warm"] = "cold"
