"""The `plan.*` settings."""

import re
from typing import Annotated, Literal

from pydantic import BeforeValidator

from evalrun.config.section import Section


def release_of(version: str) -> tuple[int, int]:
    """The first two numbers of a version such as 0.19.2rc1.dev134."""
    if not (match := re.match(r"v?(\d{1,4})\.(\d{1,4})(?!\d)", version)):
        raise ValueError("give a version such as 0.19.0")
    return int(match[1]), int(match[2])


def _check_version(version: object) -> str:
    if not isinstance(version, str):
        raise ValueError("write all three numbers, such as 0.20.0: YAML reads a bare 0.20 as 0.2")
    release_of(version)
    return version.removeprefix("v")


class PlanSettings(Section):
    vllm_version: Annotated[str, BeforeValidator(_check_version)] | None = None
    compile_cache: Literal["cold", "warm"] = "cold"
