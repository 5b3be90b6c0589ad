"""A task's score from its verdicts."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

_Z95 = 1.959964


@dataclass(frozen=True)
class TaskScore:
    """Scores are None until there is something to score."""

    pass_at_1: float | None
    interval: tuple[float, float] | None
    rerun_se: float | None
    problems: int
    samples: int
    truncated: float | None

    def to_json(self) -> dict[str, Any]:
        return {
            "pass@1": self.pass_at_1,
            "interval": self.interval and list(self.interval),
            "rerun_se": self.rerun_se,
            "problems": self.problems,
            "samples": self.samples,
            "truncated": self.truncated,
        }


def score_task(correct: Sequence[Sequence[bool]], truncated: Sequence[Sequence[bool]]) -> TaskScore:
    """Both have a row for each problem and an entry for each of its samples. Problems weigh alike."""
    if not correct or not all(correct):
        return TaskScore(None, None, None, len(correct), 0, None)
    rates = [statistics.fmean(row) for row in correct]
    samples = min(map(len, correct))
    mean = statistics.fmean(rates)
    # With one sample, nothing shows how much a problem's verdicts vary.
    rerun_se = None
    if samples > 1:
        rerun_se = math.sqrt(sum(p * (1 - p) / (len(row) - 1) for p, row in zip(rates, correct, strict=True))) / len(
            rates
        )
    cut_off = statistics.fmean(flag for row in truncated for flag in row)
    return TaskScore(mean, wilson_interval(mean, len(rates)), rerun_se, len(rates), samples, cut_off)


def wilson_interval(mean: float, count: float) -> tuple[float, float]:
    shrink = 1 + _Z95**2 / count
    centre = (mean + _Z95**2 / (2 * count)) / shrink
    half = _Z95 * math.sqrt(mean * (1 - mean) / count + _Z95**2 / (4 * count**2)) / shrink
    return max(0.0, min(mean, centre - half)), min(1.0, max(mean, centre + half))
