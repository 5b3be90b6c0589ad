"""What the planner knows of a model."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class ModelFacts:
    name: str
    config: dict[str, Any]
