"""The planner's answer."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from evalrun.planning.load import LengthPrior
from evalrun.planning.step_cost import StepCost


class Hours(NamedTuple):
    low: float
    expected: float
    high: float


@dataclass(frozen=True)
class Plan:
    engine_args: Mapping[str, Any]
    vllm_args: Mapping[str, Any]
    max_model_len: int
    max_num_seqs: int
    block_tokens: int
    kv_tokens: int
    replicas: int
    gpus_per_replica: int
    samples: Mapping[str, int]
    hours: Hours
    step_cost: StepCost
    priors: Mapping[str, LengthPrior]
    length_binds: bool
    warnings: tuple[str, ...]

    def to_json(self) -> dict[str, Any]:
        return {
            "engine_args": dict(self.engine_args),
            "memory": {"kv_tokens": self.kv_tokens},
            "samples": dict(self.samples),
            "hours": self.hours._asdict(),
            "warnings": list(self.warnings),
        }
