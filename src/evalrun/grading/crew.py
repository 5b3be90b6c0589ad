"""Workers of one kind and their queue. Each worker is tended by a thread, which sleeps while the worker works."""

import threading
from collections import deque
from collections.abc import Callable

from evalrun.grading.job import Finding, Job, Setup
from evalrun.grading.worker_handle import WorkerFailure, WorkerHandle

Deliver = Callable[[Finding], None]
_Key = tuple[str, str]

_ATTEMPTS = 2
_FAILED_STARTS = 4


class Crew:
    """Starts with one worker, and takes on another for every `backlog` jobs that wait, up to `size`."""

    def __init__(self, setup: Setup, size: int, backlog: int) -> None:
        self._setup, self._size, self._backlog = setup, size, backlog
        self._changed = threading.Condition()
        self._queue: dict[_Key, deque[tuple[Job, Deliver]]] = {}
        self._unfinished = 0
        self._closed = False
        self._threads: list[threading.Thread] = []
        self._workers: dict[threading.Thread, WorkerHandle] = {}
        self._start_failures: list[str] = []
        self._recruiter = threading.Thread(target=self._recruit, name="grader-recruiter", daemon=True)
        self._short_handed = threading.Event()
        self._recruiter.start()

    def submit(self, job: Job, deliver: Deliver) -> None:
        with self._changed:
            self._queue.setdefault((job.task, job.problem.id), deque()).append((job, deliver))
            self._unfinished += 1
            self._changed.notify()
        if len(self._threads) < self._wanted():
            self._short_handed.set()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
            for worker in self._workers.values():
                worker.kill()
        self._short_handed.set()
        self._recruiter.join()
        for thread in self._threads:
            thread.join()

    def _wanted(self) -> int:
        return min(self._size, max(1, -(-self._unfinished // self._backlog)))

    def _recruit(self) -> None:
        """Starting a thread waits for it to run, which the caller of `submit` has no time for."""
        while not self._closed:
            while len(self._threads) < self._wanted() and not self._closed:
                self._threads.append(threading.Thread(target=self._tend, name="grader", daemon=True))
                self._threads[-1].start()
            self._short_handed.wait()
            self._short_handed.clear()

    def _tend(self) -> None:
        try:
            self._worker()
        except Exception:
            self._dismiss()
        key = None
        while taken := self._take(key):
            key, job, deliver = taken
            finding = self._grade(job)
            with self._changed:
                self._unfinished -= 1
                if not self._closed:
                    deliver(finding)
        self._dismiss()

    def _take(self, last: _Key | None) -> tuple[_Key, Job, Deliver] | None:
        """Prefers the last job's problem, whose tests the worker has already decoded."""
        with self._changed:
            self._changed.wait_for(lambda: self._queue or self._closed)
            if self._closed:
                return None
            key = last if last is not None and last in self._queue else next(iter(self._queue))
            job, deliver = self._queue[key].popleft()
            if not self._queue[key]:
                del self._queue[key]
            return key, job, deliver

    def _grade(self, job: Job) -> Finding:
        for _ in range(_ATTEMPTS):
            try:
                return self._worker().grade(job)
            except Exception as error:
                self._dismiss()
                failure = str(error) if isinstance(error, WorkerFailure) else f"{type(error).__name__}: {error}"
        return Finding("ungraded", failure)

    def _worker(self) -> WorkerHandle:
        thread = threading.current_thread()
        if thread in self._workers:
            return self._workers[thread]
        # A worker that cannot start would otherwise cost two imports of lighteval for every answer.
        if self._closed or (len(self._start_failures) >= _FAILED_STARTS + len(self._threads)):
            raise WorkerFailure(self._start_failures[-1] if self._start_failures else "grading has ended")
        worker = WorkerHandle(self._setup)
        with self._changed:
            self._workers[thread] = worker
            if self._closed:
                worker.kill()
        try:
            worker.set_up()
        except WorkerFailure as failure:
            self._start_failures.append(str(failure))
            raise
        self._start_failures.clear()
        return worker

    def _dismiss(self) -> None:
        with self._changed:
            worker = self._workers.pop(threading.current_thread(), None)
        if worker:
            worker.close()
