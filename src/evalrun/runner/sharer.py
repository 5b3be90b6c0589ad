"""Keeps the workers of a run evenly busy to its end: one with room takes samples, and their tokens, from a full one."""

from collections.abc import Callable, Collection, Mapping, MutableMapping

from evalrun.engines.protocol import Engine
from evalrun.runner.loop import Draft
from evalrun.samples import Request, SampleId
from evalrun.scheduling.scheduler import Scheduler
from evalrun.scheduling.sharing import Burden, choose_giver
from evalrun.scheduling.view import Job
from evalrun.store.handovers import Handover, Seat

_SETTLING_SECONDS = 30.0
"""A shorter run has nothing to gain, and until then the workers' caches are still filling."""
_LOOK_SECONDS = 2.0
_ASK_SECONDS = 5.0
"""Long enough for the others' pulses to show the last handover."""
_PATIENCE_SECONDS = 90.0
"""NFS can show a folder as it was a minute ago."""
_IDLE_PATIENCE_SECONDS = 10.0
"""A worker with nothing else to do is holding a GPU."""


class Sharer:
    """Times are on any one clock. Samples that are given leave `drafts`, and those that are taken join them."""

    def __init__(
        self,
        seat: Seat,
        drafts: MutableMapping[SampleId, Draft],
        request_for: Callable[[SampleId], Request],
        read_peers: Callable[[], Mapping[str, Burden]],
        on_change: Callable[[Collection[SampleId], Collection[SampleId]], None],
    ) -> None:
        """`on_change` gets the samples that were taken and those that were given."""
        self._seat, self._drafts, self._request_for = seat, drafts, request_for
        self._read_peers, self._on_change = read_peers, on_change
        self._question: Handover | None = None
        self._settled: float | None = None
        self._asked = self._next_look = self._next_question = 0.0

    @property
    def awaits_answer(self) -> bool:
        """While this holds, a worker that has run out of samples must go on calling `look`."""
        return self._question is not None

    def look(self, engine: Engine, scheduler: Scheduler, now: float) -> None:
        if self._settled is None:
            self._settled = now + _SETTLING_SECONDS
        if now < self._next_look and not scheduler.done:
            return
        self._next_look = now + _LOOK_SECONDS
        for handover in self._seat.asked():
            self._give(handover, engine, scheduler)
        if self._question:
            self._await(self._question, scheduler, now)
        elif now >= self._settled and (now >= self._next_question or scheduler.done):
            self._ask(scheduler.burden, now)

    def settle(self) -> list[Job]:
        """End the open question, and add to the drafts what it has brought."""
        self.close()
        given, self._question = self._question.drafts() if self._question else {}, None
        taken = {s: Draft(self._request_for(s), tokens) for s, tokens in given.items() if s not in self._drafts}
        self._drafts.update(taken)
        self._on_change(taken, ())
        return [draft.job for draft in taken.values()]

    def close(self) -> None:
        """What was given at the last moment stays in this seat's hand, for whoever goes on with that."""
        if self._question:
            self._question.close()

    def _ask(self, own: Burden, now: float) -> None:
        self._asked, self._next_question = now, now + _ASK_SECONDS
        if own.has_room and (giver := choose_giver(own, self._read_peers())):
            self._question = self._seat.ask(giver)

    def _await(self, question: Handover, scheduler: Scheduler, now: float) -> None:
        waited_seconds = now - self._asked
        if waited_seconds > (_IDLE_PATIENCE_SECONDS if scheduler.done else _PATIENCE_SECONDS):
            question.close()
        # One that could not be closed has an answer, which this host cannot see yet.
        if question.is_open and waited_seconds < 2 * _PATIENCE_SECONDS:
            return
        self._next_question = now + _ASK_SECONDS
        if jobs := self.settle():
            scheduler.adopt(jobs)

    def _give(self, handover: Handover, engine: Engine, scheduler: Scheduler) -> None:
        taker = self._read_peers().get(handover.taker)
        samples = scheduler.spare_for(taker) if taker else []
        if not samples or not handover.give({sample: self._drafts[sample].tokens for sample in samples}):
            handover.close()
            return
        if running := scheduler.release(samples):
            engine.abort(running)
        for sample in samples:
            del self._drafts[sample]
        self._on_change((), samples)
