"""Admit on forecast lengths, and pause before the cache overflows when the forecast was wrong."""

import math

import numpy as np
from scipy.special import ndtr

from evalrun.planning.step_cost import StepCost
from evalrun.scheduling.backlog import Backlog
from evalrun.scheduling.forecast import Forecast
from evalrun.scheduling.ledger import Ledger
from evalrun.scheduling.lengths import Flags, Floats, Ints
from evalrun.scheduling.policies import count_fitting
from evalrun.scheduling.room import Room
from evalrun.scheduling.view import Update

_MOMENTS = np.linspace(0, 1, 16) ** 2.5
"""When occupancy is forecast, as shares of the token limit from now."""

# Tuned with benchmarks/scheduling.py. The time hardly changes around the best risk, but the recomputation does, so
# these lean to less of it.
_RECOMPUTE_WEIGHT = 10.0
_RISK_RANGE = (0.02, 0.25)
_RECOMPUTE_ALLOWANCE = 0.17
"""Of the generated tokens. vLLM alone recomputes 70 to 85% when its cache is the limit, and we aim below a quarter."""
_RESUME_CAUTION = 0.6
"""A paused sample has more to lose than a new one."""
_HORIZON = 0.7
"""A distant overflow counts less, as it is less sure. This is the scale, in mean sizes of a running sample."""


class Adaptive:
    def __init__(self, ledger: Ledger, forecast: Forecast, cost: StepCost) -> None:
        self._ledger, self._forecast, self._cost = ledger, forecast, cost
        self._room = Room(ledger)
        self._limit_tokens = int(forecast.grid.edges[-1])
        self._ahead_tokens = self._limit_tokens * _MOMENTS
        # A resumed run must compute its checkpoints again, whatever the schedule.
        resumed = ledger.generated_tokens > 0
        self._recomputed_tokens = -int((ledger.prompt_tokens + ledger.generated_tokens)[resumed].sum())

    def observe(self, update: Update) -> None:
        self._room.observe(update)
        self._recomputed_tokens += update.recomputed_tokens

    def to_pause(self) -> list[int]:
        return self._room.make()

    def to_admit(self, backlog: Backlog) -> int:
        ledger, room = self._ledger, self._room
        free_tokens = room.tokens - ledger.held_tokens(ledger.batch, room.margin_tokens).sum()
        if ledger.held_tokens(backlog.peek(1), room.margin_tokens)[0] > free_tokens:
            return 0
        _, mean, variance = self._occupancy(ledger.batch)
        mean, variance = mean.sum(0), variance.sum(0)

        boldness = self._boldness()

        def fits(rows: Ints) -> Flags:
            alive, own_mean, own_variance = self._occupancy(rows)
            # With the candidates before it, and supposing that it is still running itself.
            expected = mean + own_mean.cumsum(0) - own_mean + self._sizes(rows)
            spread = np.sqrt(variance + own_variance.cumsum(0) - own_variance + 1)
            batch = len(ledger) + np.arange(1, len(rows) + 1)
            nearness = np.exp(-boldness * self._ahead_tokens * batch[:, None] / (_HORIZON * room.tokens))
            risk = (nearness * alive * ndtr((expected - room.tokens) / spread)).max(1)
            bearable = (
                boldness * self._bearable_risk(batch) * np.where(ledger.generated_tokens[rows], _RESUME_CAUTION, 1)
            )
            fit: Flags = (risk <= bearable) & (ledger.held_tokens(rows, room.margin_tokens).cumsum() <= free_tokens)
            return fit

        return count_fitting(backlog, ledger.capacity.max_num_seqs - len(ledger), fits)

    def _sizes(self, rows: Ints) -> Floats:
        now = self._ledger.held_tokens(rows, self._room.margin_tokens)
        return np.minimum(
            now[:, None] + self._ahead_tokens, self._ledger.held_tokens(rows, self._limit_tokens)[:, None]
        )

    def _occupancy(self, rows: Ints) -> tuple[Floats, Floats, Floats]:
        """For each sample and moment: the chance that it still runs, and the mean and variance of its cache."""
        alive, sizes = self._forecast.alive(rows, self._ahead_tokens), self._sizes(rows)
        mean = alive * sizes
        return alive, mean, np.maximum(mean * (sizes - mean), 0)

    def _bearable_risk(self, batch: Ints) -> Floats:
        """A token that is kept saves its share of a step's fixed time. One that is lost must be computed again."""
        cost = self._cost
        gain_seconds = (cost.fixed_seconds + cost.weights_seconds) / batch
        loss_seconds = _RECOMPUTE_WEIGHT * cost.prefill_seconds(1, self._room.tokens / batch[0] / 4)
        return np.clip(gain_seconds / (gain_seconds + loss_seconds + 1e-12), *_RISK_RANGE)

    def _boldness(self) -> float:
        """1 within the allowance. Beyond it we bear less risk, and look further ahead for samples that loop."""
        overdrawn_tokens = max(0, self._recomputed_tokens - _RECOMPUTE_ALLOWANCE * self._ledger.new_tokens)
        return max(math.exp(-overdrawn_tokens / self._room.tokens), 0.2)
