"""How far some samples have come, kept up one answer and one verdict at a time."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from evalrun.samples import Outcome, SampleId, Verdict
from evalrun.store.records import Tally


@dataclass(frozen=True)
class TaskProgress:
    wanted: int
    answered: int
    graded: int
    finished_rounds: int
    score: float | None
    """pass@1 over the finished rounds."""


class Progress:
    def __init__(
        self, samples: Sequence[SampleId], unanswered: Collection[SampleId], verdicts: Sequence[Verdict]
    ) -> None:
        self.wanted = Counter(sample.task for sample in samples)
        self.answered = Counter(sample.task for sample in samples if sample not in unanswered)
        self.scored = True
        """False for one shard's samples, whose score is not the run's."""
        self.tally = Tally()
        self._correct: dict[SampleId, bool | None] = dict.fromkeys(samples)
        self._round_sizes = Counter((sample.task, sample.round) for sample in samples)
        self._round_graded: Counter[tuple[str, int]] = Counter()
        self._round_correct: Counter[tuple[str, int]] = Counter()
        self._seen_verdicts = 0
        for verdict in verdicts:
            self.add_verdict(verdict.sample, verdict.outcome)

    def change_hand(self, taken: Iterable[SampleId], given: Iterable[SampleId]) -> None:
        """None of them has an answer yet."""
        for samples, change in ((taken, 1), (given, -1)):
            for sample in samples:
                self._correct[sample] = None
                self.wanted[sample.task] += change
                self._round_sizes[sample.task, sample.round] += change

    def add_answers(self, samples: Iterable[SampleId]) -> None:
        self.answered.update(sample.task for sample in samples if sample in self._correct)

    def add_verdict(self, sample: SampleId, outcome: Outcome) -> None:
        """It replaces any earlier one. A grader's failure is no verdict."""
        if sample not in self._correct:
            return
        key, old = (sample.task, sample.round), self._correct[sample]
        new = self._correct[sample] = None if outcome == "ungraded" else outcome == "correct"
        self._round_graded[key] += (new is not None) - (old is not None)
        self._round_correct[key] += bool(new) - bool(old)

    def update(self, new_verdicts: Sequence[Verdict], tally: Tally) -> None:
        """`new_verdicts` are all those of this process so far."""
        for verdict in new_verdicts[self._seen_verdicts :]:
            self._seen_verdicts += 1
            self.add_verdict(verdict.sample, verdict.outcome)
        self.tally = tally

    def tasks(self) -> dict[str, TaskProgress]:
        return {task: self._task(task) for task in self.wanted}

    def _task(self, task: str) -> TaskProgress:
        rounds = [key for key in self._round_sizes if key[0] == task]
        finished = [key for key in rounds if self.scored and self._round_graded[key] == self._round_sizes[key]]
        scored = sum(self._round_sizes[key] for key in finished)
        return TaskProgress(
            wanted=self.wanted[task],
            answered=self.answered[task],
            graded=sum(self._round_graded[key] for key in rounds),
            finished_rounds=len(finished),
            score=sum(self._round_correct[key] for key in finished) / scored if scored else None,
        )
