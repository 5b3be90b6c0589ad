"""How much of the cache is ours to fill, given that our view of the engine is late and our count is rough."""

import math
from collections import deque

import numpy as np

from evalrun.scheduling.ledger import Ledger
from evalrun.scheduling.lengths import Floats, Ints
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
        self._unheard: deque[tuple[int, int]] = deque()
        """For each recent pause, the step by which the engine will have heard of it, and the tokens that it frees."""
        self._recomputed_tokens = 0
        self._evicted_at = np.zeros(len(ledger.samples))
        """For a paused sample, the count of written tokens at which the last of its blocks is overwritten."""

    @property
    def margin_tokens(self) -> int:
        """How much each sample may grow before our next decision reaches the engine."""
        return self._margin_steps * self._ledger.capacity.tokens_per_step

    @property
    def _margin_steps(self) -> int:
        steps = math.ceil(_MARGIN_OVER_LAG * self._lag_steps)
        return min(max(steps, _MARGIN_STEPS[0]), _MARGIN_STEPS[1]) + AHEAD_STEPS

    @property
    def _written_tokens(self) -> int:
        return self._ledger.new_tokens + self._recomputed_tokens

    def cached_shares(self, rows: Ints) -> Floats:
        """How much of each paused sample is still in vLLM's prefix cache, which reuses the oldest free blocks first."""
        shares: Floats = (self._evicted_at[rows] - self._written_tokens) / self._ledger.held_tokens(rows)
        return shares.clip(0, 1)

    def observe(self, update: Update) -> None:
        ledger, kv_tokens = self._ledger, self._ledger.capacity.kv_tokens
        self._lag_steps = max(self._lag_steps * 0.5 ** (update.steps / _LAG_HALF_LIFE_STEPS), update.steps)
        self._recomputed_tokens += update.recomputed_tokens
        while self._unheard and self._unheard[0][0] <= ledger.steps:
            self._unheard.popleft()
        if update.used_tokens is None:
            return
        started = ledger.started()
        # A sample's newest token has no KV yet.
        spare_tokens = int(ledger.held_tokens(started, -1).sum()) - update.used_tokens
        if spare_tokens >= 0:
            # Siblings share their prompt's blocks.
            self.tokens = kv_tokens + min(spare_tokens, int(ledger.prompt_tokens[started].sum()))
        elif ledger:
            # In sliding-window and hybrid models, short samples take more than their share by length.
            counted_tokens = int(ledger.held_tokens(ledger.batch, AHEAD_STEPS * ledger.capacity.tokens_per_step).sum())
            # Until the engine has heard of a pause, its figure includes samples that ours does not.
            counted_tokens += sum(tokens for _, tokens in self._unheard)
            tokens = kv_tokens * min(1, counted_tokens / update.used_tokens)
            self.tokens = min(self.tokens, tokens) if self._unheard else tokens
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
            free_tokens = max(self.tokens - ledger.held_tokens(ledger.batch).sum(), 0)
            freed_tokens = ledger.held_tokens(rows[:count]).cumsum()
            self._evicted_at[rows[:count]] = self._written_tokens + free_tokens + freed_tokens
            self.tokens -= kept[count - 1]
            self._unheard.append((ledger.steps + self._margin_steps, int(held[order[:count]].sum())))
        return [int(row) for row in rows[:count]]
