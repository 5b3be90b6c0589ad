"""The loop that serves real and simulated engines alike: admit, step, collect."""

import gc
from array import array
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from evalrun.engines.protocol import Engine
from evalrun.samples import FinishReason, Request, SampleId
from evalrun.scheduling.scheduler import Scheduler
from evalrun.scheduling.view import Job, Update

_COLLECT_AFTER_OBJECTS = 50_000


@dataclass(slots=True)
class Draft:
    """A sample and the tokens that it has so far. They outlive pauses and engine restarts."""

    request: Request
    tokens: "array[int]" = field(default_factory=lambda: array("i"))

    @property
    def job(self) -> Job:
        return Job(self.request.sample, len(self.request.prompt), self.request.max_tokens, len(self.tokens))


@dataclass(frozen=True)
class Step:
    """One turn of the loop."""

    update: Update
    finished: Sequence[tuple[SampleId, FinishReason]]
    generated_tokens: int
    pauses: int


def generate(engine: Engine, scheduler: Scheduler, drafts: Mapping[SampleId, Draft]) -> Iterator[Step]:
    """Grow the drafts until the scheduler has no work left."""
    collect_garbage_rarely()
    while not scheduler.done:
        decision = scheduler.decide()
        if decision.pause:
            engine.abort(decision.pause)
        for sample in decision.admit:
            engine.submit(drafts[sample].request, drafts[sample].tokens)

        update = engine.poll()
        scheduler.observe(update)
        finished, generated_tokens = [], 0
        for sample, tokens, finish_reason in update.outputs:
            if isinstance(tokens, list):
                # Twice as fast as `extend`.
                drafts[sample].tokens.fromlist(tokens)
            else:
                drafts[sample].tokens.extend(tokens)
            generated_tokens += len(tokens)
            if finish_reason:
                finished.append((sample, finish_reason))
        yield Step(update, finished, generated_tokens, len(decision.pause))


def collect_garbage_rarely() -> None:
    """A step's outputs are thousands of objects that die with the next.

    At Python's default of 700, they would pass for long-lived, and the whole heap be searched every few seconds.
    """
    gc.set_threshold(max(gc.get_threshold()[0], _COLLECT_AFTER_OBJECTS))
