"""A second opinion on the lengths of the unfinished samples: the plan's at first, then that of the answers seen.

The scheduler's forecast allows for a wrong plan, and for answers that loop until the token limit, before it has seen
either. That caution suits admission, but early in a run it makes the time left several times too long.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np
from scipy.special import logit, ndtr, ndtri

from evalrun.planning.load import LengthPrior
from evalrun.runner.loop import Draft
from evalrun.runner.time_left import Remaining
from evalrun.samples import FinishReason, SampleId
from evalrun.scheduling.lengths import Floats

_TELLING_ANSWERS = (20, 80)
"""From the first of these counts to the second, the answers seen come to replace the other opinions."""
_NEAR_LIMIT = 0.85
_COMMON_SHARE = 0.02
"""Answers near the limit bear out the scheduler's allowance. At this share of them, the two opinions count alike."""
_PLANNED_SHARE = 0.9
"""A token limit too low for this share of the plan's lengths cuts answers off, and says nothing of where they end."""
_LEAST_AT_RISK = 5
_GRID_POINTS = 513


class SeenLengths:
    def __init__(self, priors: Mapping[str, LengthPrior], drafts: Mapping[SampleId, Draft]) -> None:
        self._priors = priors
        # Samples that were unfinished when a run stopped are the long ones, and no fair evidence.
        self._resumed = {sample for sample, draft in drafts.items() if draft.tokens}
        self._ended: defaultdict[str, list[int]] = defaultdict(list)
        self._cut_off: defaultdict[str, list[int]] = defaultdict(list)

    def record(self, sample: SampleId, tokens: int, finish_reason: FinishReason) -> None:
        if sample not in self._resumed:
            (self._ended if finish_reason == "stop" else self._cut_off)[sample.task].append(max(1, tokens))

    def correct(self, remaining: Remaining) -> Remaining:
        tokens, token_steps = remaining.tokens.copy(), remaining.token_steps.copy()
        for task in self._priors:
            if not (own := remaining.tasks == task).any():
                continue
            part = remaining.only(own)
            grid = np.linspace(0, (part.age_tokens + part.room_tokens).max(), _GRID_POINTS)
            for weight, survival in self._opinions(task, part.age_tokens[part.begun], grid):
                further, further_steps = _expected(np.maximum(survival, 1e-9), grid, part)
                tokens[own] += weight * (further - part.tokens)
                token_steps[own] += weight * (further_steps - part.token_steps)
        return remaining.expecting(tokens, token_steps)

    def _opinions(self, task: str, ages: Floats, grid: Floats) -> Iterator[tuple[float, Floats]]:
        """Each with its weight. What is left of 1 stays with the scheduler's forecast."""
        ended, cut_off, prior = np.sort(self._ended[task]), self._cut_off[task], self._priors[task]
        told = float(np.interp(len(ended) + len(cut_off), _TELLING_ANSWERS, (0, 1)))
        spread = np.sqrt(prior.between_variance + prior.within_variance)
        planned = ndtr(np.log(max(prior.median_tokens, 1) / np.maximum(grid, 1e-9)) / spread)
        # The plan's lengths fade as samples outlive them.
        yield (1 - told) * float(np.interp(ages.max(initial=0), grid, planned)), planned
        if len(ended) > _TELLING_ANSWERS[0]:
            long_share = float(np.mean(np.append(ended, cut_off) > _NEAR_LIMIT * grid[-1]))
            longest_tokens = max(grid[-1], prior.median_tokens * np.exp(ndtri(_PLANNED_SHARE) * spread))
            seen = _survival(ended, np.append(ages, cut_off), grid, longest_tokens)
            yield told / (1 + long_share / _COMMON_SHARE), seen


def _survival(ended: Floats, unended: Floats, grid: Floats, longest_tokens: float) -> Floats:
    """Kaplan and Meier's estimate as far as samples have come, and its slope carried on from there.

    Models learn to finish within their context, so lengths thin out like a log-normal's at first and faster towards
    `longest_tokens`. That is Johnson's bounded distribution: the logit of a length's share of the bound is normal.
    """
    at_risk = np.arange(len(ended), 0, -1) + len(unended) - np.searchsorted(np.sort(unended), ended)
    after = np.cumprod(at_risk / (at_risk + 1))
    horizon = np.sort(np.concatenate([ended, unended]))[-_LEAST_AT_RISK]
    seen = np.append(1, after)[np.searchsorted(ended, np.minimum(grid, horizon), side="right")]

    def stretched(tokens: Floats) -> Floats:
        logits: Floats = logit(np.clip(tokens / longest_tokens, 1e-6, 1 - 1e-6))
        return logits

    last = slice(max(0, min(np.searchsorted(ended, horizon / 2), len(ended) - _TELLING_ANSWERS[0])), None)
    slope = _slope(stretched(ended[last]), ndtri(after[last]))
    survival: Floats = ndtr(ndtri(seen) + slope * np.maximum(stretched(grid) - stretched(horizon), 0))
    return survival


def _slope(x: Floats, y: Floats) -> float:
    return float(np.mean((x - x.mean()) * y) / (x.var() + 1e-6))


def _expected(survival: Floats, grid: Floats, samples: Remaining) -> tuple[Floats, Floats]:
    """Each sample's further tokens and token-steps, given its age."""
    ages, limits = samples.age_tokens, samples.age_tokens + samples.room_tokens
    alive: Floats = np.interp(ages, grid, survival)

    def integral(values: Floats) -> Floats:
        total = np.append(0, np.cumsum((values[1:] + values[:-1]) / 2 * np.diff(grid)))
        further: Floats = np.interp(limits, grid, total) - np.interp(ages, grid, total)
        return further / alive

    tokens = integral(survival)
    return tokens, integral(survival * grid) + (samples.held_tokens - ages) * tokens
