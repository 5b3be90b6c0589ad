"""Admit on forecast lengths, and pause before the cache overflows when the forecast was wrong."""

import math
from statistics import NormalDist

import numpy as np

from evalrun.planning.step_cost import StepCost
from evalrun.scheduling.backlog import Backlog
from evalrun.scheduling.forecast import Forecast
from evalrun.scheduling.ledger import Ledger
from evalrun.scheduling.lengths import Floats, Ints
from evalrun.scheduling.policies import AHEAD_STEPS
from evalrun.scheduling.view import Update

_MARGIN_STEPS = (48, 256)
_LAG_HALF_LIFE_STEPS = 2000
RECOMPUTE_WEIGHT = 8.0
MAX_RISK = 0.5


class Adaptive:
    def __init__(self, ledger: Ledger, forecast: Forecast, cost: StepCost) -> None:
        self._ledger, self._forecast, self._cost = ledger, forecast, cost
        self._ahead_tokens = forecast.grid.edges[-1] * np.linspace(0, 1, 20) ** 2.5
        self._lag_steps = 0.0

    def observe(self, update: Update) -> None:
        self._lag_steps = max(self._lag_steps * 0.5 ** (update.steps / _LAG_HALF_LIFE_STEPS), update.steps)

    def to_pause(self) -> list[int]:
        ledger = self._ledger
        held = ledger.held_tokens(ledger.batch, self._margin_tokens())
        excess = held.sum() - ledger.capacity.kv_tokens
        if excess <= 0:
            return []
        order = np.argsort(held)[:-1]
        count = np.searchsorted(held[order].cumsum(), excess) + 1
        return [int(row) for row in ledger.batch[order[:count]]]

    def to_admit(self, backlog: Backlog) -> int:
        ledger, capacity = self._ledger, self._ledger.capacity
        margin = self._margin_tokens()
        free = capacity.kv_tokens - ledger.held_tokens(ledger.batch, margin).sum()
        mean, variance = (part.sum(0) for part in self._occupancy(ledger.batch))
        z = self._safety_factor()
        seats, count = capacity.max_num_seqs - len(ledger), 4
        while True:
            candidates = backlog.peek(min(count, seats))
            more_mean, more_variance = (part.cumsum(0) for part in self._occupancy(candidates))
            peaks = (mean + more_mean + z * np.sqrt(variance + more_variance)).max(1)
            fits = (peaks <= capacity.kv_tokens) & (ledger.held_tokens(candidates, 2 * margin).cumsum() <= free)
            fitting = int(fits.cumprod().sum())
            if fitting < count:
                return fitting
            count *= 4

    def _margin_tokens(self) -> int:
        steps = min(max(math.ceil(1.5 * self._lag_steps), _MARGIN_STEPS[0]), _MARGIN_STEPS[1])
        return (steps + AHEAD_STEPS) * self._ledger.capacity.tokens_per_step

    def _occupancy(self, rows: Ints) -> tuple[Floats, Floats]:
        ledger = self._ledger
        alive = self._forecast.alive(rows, self._ahead_tokens)
        final = ledger.held_tokens(rows, int(self._ahead_tokens[-1]))
        size = np.minimum(ledger.held_tokens(rows, self._margin_tokens())[:, None] + self._ahead_tokens, final[:, None])
        mean = alive * size
        return mean, np.maximum(mean * (size - mean), 0)

    def _safety_factor(self) -> float:
        batch = max(len(self._ledger), 1)
        gain = (self._cost.fixed_seconds + self._cost.weights_seconds) / batch
        loss = RECOMPUTE_WEIGHT * self._cost.prefill_seconds(1, self._ledger.capacity.kv_tokens / batch / 4)
        return -NormalDist().inv_cdf(min(max(gain / (gain + loss + 1e-12), 0.01), MAX_RISK))
