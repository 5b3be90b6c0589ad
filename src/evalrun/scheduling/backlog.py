"""The samples that wait, and the order in which they start."""

from collections import deque
from collections.abc import Iterable, Sequence
from itertools import chain, islice

import numpy as np

from evalrun.scheduling.forecast import Forecast
from evalrun.scheduling.ledger import Ledger
from evalrun.scheduling.lengths import Ints

_ORDERED_SHARE = 0.5
"""Of the rounds. These always start in order, since a partial run is scored on its finished rounds."""


class Backlog:
    """Paused samples first, then the others in the order of the ledger's rows."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self.paused: deque[int] = deque()
        self._new = deque(np.flatnonzero(ledger.unfinished).tolist())
        self._ordered_share = _ORDERED_SHARE
        self._first_late_round = self._late_round()
        self.ending = False
        """Whether one sample could outlast all the work that waits, which is then no longer in rounds."""

    def __len__(self) -> int:
        return len(self.paused) + len(self._new)

    def peek(self, count: int) -> Ints:
        return np.fromiter(islice(chain(self.paused, self._new), count), np.int64)

    def pop(self) -> int:
        return (self.paused or self._new).popleft()

    def adopt(self, rows: Sequence[int]) -> None:
        self._new.extend(rows)
        self._ledger.unfinished[rows] = True

    def release(self, rows: Sequence[int]) -> None:
        gone = set(rows)
        self.paused = deque(row for row in self.paused if row not in gone)
        self._new = deque(row for row in self._new if row not in gone)
        self._ledger.unfinished[rows] = False

    def withdraw(self, rows: Iterable[int]) -> None:
        dropped = set(rows).intersection(self._new)
        self._new = deque(row for row in self._new if row not in dropped)
        self._ledger.unfinished[list(dropped)] = False
        self._first_late_round = self._late_round()

    def keep_rounds(self) -> None:
        self._ordered_share = 1
        self._first_late_round = self._late_round()

    def shorten_tail(self, forecast: Forecast) -> None:
        """Once one sample could outlast all the work that waits, start with those that threaten to run longest."""
        ledger = self._ledger
        if not self._new or ledger.samples[self._new[0]].round < self._first_late_round:
            return
        rows = np.array(self._new, np.int64)
        tokens, token_steps = forecast.remaining(rows)
        steps = np.maximum(token_steps / ledger.capacity.kv_tokens, tokens / ledger.capacity.max_num_seqs)
        self.ending = bool(steps.sum() < ledger.max_tokens[rows].max())
        if self.ending:
            self._new = deque(rows[np.argsort(-forecast.straggling(rows), kind="stable")].tolist())

    def _late_round(self) -> int:
        rounds = 1 + max((self._ledger.samples[row].round for row in self._new), default=0)
        return min(int(rounds * self._ordered_share), rounds - 1)
