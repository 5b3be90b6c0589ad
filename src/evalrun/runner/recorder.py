"""Stores answers and has them graded, on a thread of its own, so that a slow write does not hold up the loop."""

import contextlib
import errno
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Self

from evalrun.errors import EvalrunError
from evalrun.grading.pool import GraderPool
from evalrun.grading.reasoning import opens_reasoning
from evalrun.samples import Answer, SampleId, Verdict
from evalrun.store.answers import AnswerRef
from evalrun.store.folder import RunFolder
from evalrun.store.records import Confined, JournalEntry, StoredProblem
from evalrun.store.writer import Writer

_IDLE_SECONDS = 0.05
_SYNC_SECONDS = 2.0
# Answers beyond these wait on disk, not in memory.
_MOST_AT_GRADERS = 1024
# Beyond this the loop waits for the disk. That may cost a preemption, but bounds what a kill can lose.
_MOST_CHORES = 256


class Recorder:
    """Writes happen in the order of the calls. Leaving the context waits for the writes, but not for verdicts."""

    def __init__(
        self, writer: Writer, pool: GraderPool, problems: Mapping[tuple[str, str], StoredProblem], rules: str
    ) -> None:
        self._writer, self._pool, self._rules = writer, pool, rules
        self._reasoning_open = {key for key, problem in problems.items() if opens_reasoning(problem.prompt)}
        self._chores: queue.Queue[Callable[[], object] | None] = queue.Queue(_MOST_CHORES)
        self._ungraded: deque[AnswerRef] = deque()
        self._at_graders: dict[SampleId, str] = {}
        self._failure: BaseException | None = None
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._awaited = 0
        self.engine_log = writer.engine_log
        self.verdicts: list[Verdict] = []
        """Those given so far, oldest first."""

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._queue(None)
        self._thread.join()
        self.check()

    @property
    def pending(self) -> int:
        """Answers without a verdict yet."""
        return self._awaited - len(self.verdicts)

    def store(self, answer: Callable[[], Answer], tokens: Sequence[int]) -> None:
        """`answer` decodes the tokens, which takes milliseconds that the caller does not have."""
        self._awaited += 1
        self._queue(lambda: self._ungraded.append(self._writer.add_answer(answer(), tokens)))

    def grade(self, answers: Iterable[AnswerRef]) -> None:
        batch = list(answers)
        self._awaited += len(batch)
        self._queue(lambda: self._ungraded.extend(batch))

    def note(self, entry: JournalEntry) -> None:
        self._queue(lambda: self._writer.add(entry))

    def checkpoint(self, drafts: Mapping[SampleId, Sequence[int]]) -> None:
        self._queue(lambda: self._writer.checkpoint(drafts))

    def check(self) -> None:
        """Raises what stopped the thread."""
        if isinstance(self._failure, OSError):
            full = self._failure.errno in (errno.ENOSPC, errno.EDQUOT)
            raise EvalrunError(
                f"Cannot write to {self._writer.dir}: {self._failure.strerror}. What is stored is safe. "
                f"{'Free some disk space' if full else 'Mend that'}, and the same command goes on."
            ) from self._failure
        if self._failure:
            raise self._failure

    def _queue(self, chore: Callable[[], object] | None) -> None:
        """If the thread has failed, `check` says why."""
        while self._thread.is_alive():
            with contextlib.suppress(queue.Full):
                return self._chores.put(chore, timeout=_IDLE_SECONDS)
        return None

    def _work(self) -> None:
        synced = time.monotonic()
        try:
            while chore := self._next_chore():
                chore()
                self._tend_graders()
                if time.monotonic() - synced > _SYNC_SECONDS:
                    self._writer.sync()
                    synced = time.monotonic()
            self._writer.sync()
        except BaseException as error:
            self._failure = error

    def _next_chore(self) -> Callable[[], object] | None:
        try:
            return self._chores.get(timeout=_IDLE_SECONDS)
        except queue.Empty:
            return lambda: None

    def _tend_graders(self) -> None:
        for verdict in self._pool.poll():
            self._writer.add_verdict(verdict, self._at_graders.pop(verdict.sample), self._rules)
            self.verdicts.append(verdict)
        while self._ungraded and self._pool.pending < _MOST_AT_GRADERS:
            stored = self._ungraded.popleft()
            sample = stored.entry.sample
            self._at_graders[sample] = stored.key
            self._pool.submit(stored.read(), reasoning_open=(sample.task, sample.problem) in self._reasoning_open)


@contextlib.contextmanager
def open_recorder(
    folder: RunFolder,
    graders: GraderPool,
    problems: Mapping[tuple[str, str], StoredProblem],
    rules: str,
    notify: Callable[[str], None],
) -> Iterator[Recorder]:
    """Starts the graders and a new worker's files, and puts on record how programs are confined."""
    with graders, contextlib.closing(Writer(folder)) as writer, Recorder(writer, graders, problems, rules) as recorder:
        if graders.confinement:
            recorder.note(Confined(level=graders.confinement))
        for warning in graders.warnings:
            notify(warning)
        yield recorder
