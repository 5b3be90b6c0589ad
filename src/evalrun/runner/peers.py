"""A worker's dealings with the run's other workers, through their pulses and the real clock."""

import time
from collections.abc import MutableMapping, Sequence
from dataclasses import replace

from evalrun.engines.protocol import Engine
from evalrun.reporting.status import GENERATING
from evalrun.runner.bookkeeper import Bookkeeper
from evalrun.runner.loop import Draft
from evalrun.runner.preparing.prepare import Prepared
from evalrun.runner.sharer import Sharer
from evalrun.samples import SampleId
from evalrun.scheduling.scheduler import Scheduler
from evalrun.scheduling.sharing import Burden
from evalrun.scheduling.view import Job
from evalrun.store.claim import live_pulses
from evalrun.store.handovers import Seat

_POLL_SECONDS = 0.2


class Peers:
    def __init__(
        self, prepared: Prepared, seat: Seat, drafts: MutableMapping[SampleId, Draft], books: Bookkeeper
    ) -> None:
        self._seat, self._books, self._request_for = seat, books, prepared.request
        self._sharer = Sharer(seat, drafts, self._request_for, self._burdens, books.change_hand)
        # A budget is kept round by round within each hand, and the other schedules promise not to move a sample.
        self._sharing = bool(seat.name) and prepared.settings.schedule == "adaptive" and not prepared.settings.budget

    def spare_jobs(self, own: Sequence[Job]) -> list[Job]:
        """Those that could come to this worker."""
        if not self._sharing:
            return []
        held = {job.sample for job in own}
        others = (sample for sample in self._seat.folder.start().sample_ids() if sample not in held)
        return [replace(Draft(self._request_for(sample)).job, spare=True) for sample in others]

    def share(self, engine: Engine, scheduler: Scheduler) -> None:
        if not self._sharing:
            return
        self._sharer.look(engine, scheduler, time.monotonic())
        while scheduler.done and self._sharer.awaits_answer:
            self._books.tick(GENERATING)
            time.sleep(_POLL_SECONDS)
            self._sharer.look(engine, scheduler, time.monotonic())

    def settle(self) -> bool:
        """Whether samples came while the engine was down, and so are still to be generated."""
        return bool(self._sharer.settle())

    def close(self) -> None:
        self._sharer.close()

    def _burdens(self) -> dict[str, Burden]:
        return {
            pulse.seat: Burden(tally.waiting, tally.running, tally.used_tokens, tally.kv_tokens)
            for pulse in live_pulses(self._seat.folder)
            if pulse.seat not in ("", self._seat.name) and pulse.phase == GENERATING
            if (tally := pulse.tally) and tally.kv_tokens
        }
