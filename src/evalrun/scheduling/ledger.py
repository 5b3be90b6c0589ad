"""Where each sample stands, as far as the engine has told us. A sample is known by its row in the list of jobs."""

from collections.abc import Sequence

import numpy as np

from evalrun.samples import FinishReason, SampleId
from evalrun.scheduling.lengths import Ints
from evalrun.scheduling.view import Capacity, Job, Output


class Ledger:
    def __init__(self, jobs: Sequence[Job], capacity: Capacity) -> None:
        self.capacity = capacity
        self.samples = [job.sample for job in jobs]
        self.rows = {sample: row for row, sample in enumerate(self.samples)}
        self.prompt_tokens = np.array([job.prompt_tokens for job in jobs], np.int64)
        self.max_tokens = np.array([job.max_tokens for job in jobs], np.int64)
        self.unfinished = np.ones(len(jobs), bool)
        self.steps = 0
        self.starting: set[SampleId] = set()
        """Submitted, but without output so far: queued in the engine, or in prefill."""
        self._generated = np.array([job.generated_tokens for job in jobs], np.int64)
        # Touched for each output of each step, where a dictionary is faster than an array.
        self._running: dict[SampleId, int] = {}
        self._batch: Ints | None = None
        self._synced = True

    def __len__(self) -> int:
        return len(self._running)

    @property
    def batch(self) -> Ints:
        """The rows that the engine has, in the order of their admission."""
        if self._batch is None:
            self._batch = np.fromiter(map(self.rows.__getitem__, self._running), np.int64, len(self))
        return self._batch

    @property
    def generated_tokens(self) -> Ints:
        if not self._synced:
            self._generated[self.batch] = np.fromiter(self._running.values(), np.int64, len(self))
            self._synced = True
        return self._generated

    def started(self) -> Ints:
        """The part of the batch that is known to be decoding."""
        if not self.starting:
            return self.batch
        return self.batch[[sample not in self.starting for sample in self._running]]

    def held_tokens(self, rows: Ints, growth_tokens: int = 0) -> Ints:
        """The cache that each sample takes after it has grown, in whole blocks."""
        answer = np.minimum(self.generated_tokens[rows] + growth_tokens, self.max_tokens[rows])
        block = self.capacity.block_tokens
        return (self.prompt_tokens[rows] + answer + (block - 1)) // block * block

    def add(self, row: int) -> None:
        self._running[self.samples[row]] = int(self._generated[row])
        self.starting.add(self.samples[row])
        self._batch = None

    def remove(self, row: int) -> None:
        self._generated[row] = self._running.pop(self.samples[row])
        self.starting.discard(self.samples[row])
        self._batch = None

    def advance(self, outputs: Sequence[Output], steps: int) -> list[tuple[int, FinishReason]]:
        """Count the new tokens, and return the rows that have ended."""
        self.steps += steps
        self._synced = False
        running, ended = self._running, []
        for sample, tokens, finish_reason in outputs:
            running[sample] += len(tokens)
            if finish_reason:
                ended.append((self.rows[sample], finish_reason))
        if self.starting:
            self.starting.difference_update([sample for sample, tokens, _ in outputs if tokens])
        for row, _ in ended:
            self.remove(row)
            self.unfinished[row] = False
        return ended
