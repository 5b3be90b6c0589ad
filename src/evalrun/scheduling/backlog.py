"""The samples that wait, and the order in which they start."""

from collections import deque
from collections.abc import Iterable
from itertools import chain, islice

import numpy as np

from evalrun.scheduling.forecast import Forecast
from evalrun.scheduling.ledger import Ledger
from evalrun.scheduling.lengths import Ints

ENDGAME = 1.5


class Backlog:
    """Paused samples first, then the others in the order of the ledger's rows."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self.paused: deque[int] = deque()
        self._new = deque(range(len(ledger.samples)))

    def __len__(self) -> int:
        return len(self.paused) + len(self._new)

    def peek(self, count: int) -> Ints:
        return np.fromiter(islice(chain(self.paused, self._new), count), np.int64)

    def pop(self) -> int:
        return (self.paused or self._new).popleft()

    def withdraw(self, rows: Iterable[int]) -> None:
        dropped = set(rows).intersection(self._new)
        self._new = deque(row for row in self._new if row not in dropped)
        self._ledger.unfinished[list(dropped)] = False

    def shorten_tail(self, forecast: Forecast) -> None:
        ledger = self._ledger
        rows = np.array(self._new, np.int64)
        if not len(rows):
            return
        tokens, token_steps = forecast.remaining(rows)
        steps_left = max(token_steps.sum() / ledger.capacity.kv_tokens, tokens.sum() / ledger.capacity.max_num_seqs)
        if steps_left < ENDGAME * ledger.max_tokens.max():
            self._new = deque(rows[np.argsort(-token_steps, kind="stable")].tolist())
