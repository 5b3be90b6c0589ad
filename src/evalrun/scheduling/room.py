"""How much of the cache is ours to fill, given that our view of the engine is late and our count is rough."""

import math

import numpy as np

from evalrun.scheduling.ledger import Ledger
from evalrun.scheduling.policies import AHEAD_STEPS
from evalrun.scheduling.view import Update

_MARGIN_STEPS = (48, 256)
"""The least covers a pause of the garbage collector or a slow write. A longer stall than the most is left to vLLM."""
_MARGIN_OVER_LAG = 1.5
_LAG_HALF_LIFE_STEPS = 2000


class Room:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self.tokens: float = ledger.capacity.kv_tokens
        """The capacity by the ledger's way of counting."""
        self._lag_steps = 0.0
        self._settled_step = 0

    @property
    def margin_tokens(self) -> int:
        """How much each sample may grow before our next decision reaches the engine."""
        return self._margin_steps * self._ledger.capacity.tokens_per_step

    @property
    def _margin_steps(self) -> int:
        steps = math.ceil(_MARGIN_OVER_LAG * self._lag_steps)
        return min(max(steps, _MARGIN_STEPS[0]), _MARGIN_STEPS[1]) + AHEAD_STEPS

    def observe(self, update: Update) -> None:
        ledger, kv_tokens = self._ledger, self._ledger.capacity.kv_tokens
        self._lag_steps = max(self._lag_steps * 0.5 ** (update.steps / _LAG_HALF_LIFE_STEPS), update.steps)
        if update.used_tokens is None:
            return
        started = ledger.started()
        # A sample's newest token has no KV yet.
        spare_tokens = int(ledger.held_tokens(started, -1).sum()) - update.used_tokens
        if spare_tokens >= 0:
            # Siblings share their prompt's blocks.
            self.tokens = kv_tokens + min(spare_tokens, int(ledger.prompt_tokens[started].sum()))
        elif ledger and ledger.steps >= self._settled_step:
            # In sliding-window and hybrid models, short samples take more than their share by length.
            counted_tokens = int(ledger.held_tokens(ledger.batch, AHEAD_STEPS * ledger.capacity.tokens_per_step).sum())
            self.tokens = kv_tokens * min(1, counted_tokens / update.used_tokens)
        else:
            self.tokens = min(self.tokens, kv_tokens)

    def make(self) -> list[int]:
        """The rows to pause so that the others can grow by the margin: the shortest, which are cheapest to redo."""
        ledger = self._ledger
        held = ledger.held_tokens(ledger.batch, self.margin_tokens)
        excess = held.sum() - self.tokens
        if excess <= 0:
            return []
        # The longest is never paused, so the run always moves on.
        order = np.argsort(held)[:-1]
        rows = ledger.batch[order]
        # A prompt that is shared stays behind.
        kept = np.minimum(ledger.prompt_tokens[rows].cumsum(), max(self.tokens - ledger.capacity.kv_tokens, 0))
        count = min(int(np.searchsorted(held[order].cumsum() - kept, excess)) + 1, len(rows))
        if count:
            self.tokens -= kept[count - 1]
            # Until the engine has heard of the pause, its figure includes samples that ours does not.
            self._settled_step = ledger.steps + self._margin_steps
        return [int(row) for row in rows[:count]]
