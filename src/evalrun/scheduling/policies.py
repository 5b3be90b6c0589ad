"""What a schedule decides, and the two schedules that need no forecast."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from evalrun.scheduling.backlog import Backlog
from evalrun.scheduling.ledger import Ledger
from evalrun.scheduling.lengths import Flags, Ints
from evalrun.scheduling.view import Update

AHEAD_STEPS = 4
"""vLLM allocates for steps whose output it has not sent: one with async scheduling, one more a pipeline stage."""


class Policy(Protocol):
    def observe(self, update: Update) -> None:
        """Take note of an update that the ledger has already counted."""

    def to_pause(self) -> list[int]:
        """The rows that must leave the engine now."""

    def to_admit(self, backlog: Backlog) -> int:
        """How many samples from the front of the backlog may start now."""


def count_fitting(backlog: Backlog, seats: int, fits: Callable[[Ints], Flags]) -> int:
    """How many pass before the first that does not. `fits` judges each row together with those before it."""
    count = 4
    while seats > 0:
        fitting = int(fits(backlog.peek(min(count, seats))).cumprod().sum())
        if fitting < count:
            return fitting
        count *= 4
    return 0


class Off:
    """vLLM decides. Its queue is kept from running dry, which to vLLM is the same as having everything at once."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    def observe(self, update: Update) -> None:
        pass

    def to_pause(self) -> list[int]:
        return []

    def to_admit(self, backlog: Backlog) -> int:
        seats = self._ledger.capacity.max_num_seqs
        return seats + max(seats, 64) - len(self._ledger)


class Strict:
    """Admit only if the cache suffices when every sample runs to its limit (LightLLM's test, arXiv 2507.10150)."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    def observe(self, update: Update) -> None:
        pass

    def to_pause(self) -> list[int]:
        return []

    def to_admit(self, backlog: Backlog) -> int:
        ledger, capacity = self._ledger, self._ledger.capacity
        # Samples that decode gain a token each step, so we know when each must have ended. For the others, and for
        # all under speculative decoding, we only know how fast they can grow: they count as never ending.
        in_step = capacity.tokens_per_step == 1
        timed, untimed = (ledger.started(), ledger.starting()) if in_step else (ledger.batch[:0], ledger.batch)
        left = ledger.max_tokens[timed] - ledger.generated_tokens[timed]
        order = np.argsort(-left)
        # Occupancy peaks just before a sample ends, or in the end when only the untimed ones are left.
        moments = left[order] + AHEAD_STEPS
        now = (ledger.prompt_tokens[timed] + ledger.generated_tokens[timed])[order] + capacity.block_tokens - 1
        peaks = np.append(now.cumsum() + (moments + AHEAD_STEPS) * np.arange(1, len(now) + 1), 0)
        moments = np.append(moments + AHEAD_STEPS, np.iinfo(np.int32).max)
        if len(untimed):
            peaks += self._untimed_tokens(untimed, moments).sum(0)

        def fits(rows: Ints) -> Flags:
            with_each: Ints = (peaks + self._untimed_tokens(rows, moments).cumsum(0)).max(1)
            return with_each <= capacity.kv_tokens

        return count_fitting(backlog, capacity.max_num_seqs - len(ledger), fits)

    def _untimed_tokens(self, rows: Ints, moments: Ints) -> Ints:
        ledger, block = self._ledger, self._ledger.capacity.block_tokens
        answer = np.minimum(ledger.generated_tokens[rows, None] + moments, ledger.max_tokens[rows, None])
        drafts = (ledger.capacity.tokens_per_step - 1) * AHEAD_STEPS
        held: Ints = (ledger.prompt_tokens[rows, None] + answer + (drafts + block - 1)) // block * block
        return held
