"""What happens around each step: storing, counting, checkpoints, the display, and noticing that it is time to stop."""

import time
from collections import Counter, deque
from collections.abc import Collection, MutableMapping

from msgspec.structs import replace

from evalrun.reporting.live import Display
from evalrun.reporting.progress import Progress
from evalrun.reporting.status import GENERATING
from evalrun.runner.loop import Draft, Step
from evalrun.runner.pacing.pacer import Pacer
from evalrun.runner.preparing.prepare import Prepared
from evalrun.runner.recorder import Recorder
from evalrun.runner.signals import StopRequest
from evalrun.samples import Answer, FinishReason, SampleId
from evalrun.scheduling.scheduler import Scheduler
from evalrun.store.claim import Claim
from evalrun.store.records import LeftOut, SetAside, Tally

_TALLY_SECONDS = 5.0
_SPEED_WINDOW_SECONDS = 20.0


class Bookkeeper:
    def __init__(
        self,
        prepared: Prepared,
        drafts: MutableMapping[SampleId, Draft],
        recorder: Recorder,
        progress: Progress,
        claim: Claim,
        stop: StopRequest,
        display: Display,
    ) -> None:
        self._prepared, self._drafts, self._recorder = prepared, drafts, recorder
        self._progress, self._claim, self._stop, self._display = progress, claim, stop, display
        self._counts = Counter(resumed_tokens=sum(len(draft.tokens) for draft in drafts.values()))
        self._state = Tally()
        self._tallied = self._checkpointed = time.monotonic()
        budget = prepared.settings.budget
        deadline = budget and time.monotonic() + budget - display.elapsed_seconds
        self._pacer = Pacer(prepared.plan.step_cost, prepared.plan.priors, drafts, deadline)
        self._recent: deque[Tally] = deque()
        self._signs_of_life: object = None
        self._progressed = time.time()
        planned = sum(prepared.plan.samples[task] for task, _ in prepared.problems)
        progress.scored = progress.wanted.total() == planned
        self.lengths: dict[SampleId, int] = {}
        """Of the samples that were finished here."""
        self.out_of_time = False
        """The budget is spent although samples still run, and generating should stop."""

    def stepped(self, step: Step, scheduler: Scheduler) -> None:
        self._count(step)
        for sample, finish_reason in step.finished:
            self._store(sample, finish_reason)
        now = time.monotonic()
        self._pace(step, scheduler, now)
        if step.finished or self._display.due or now - self._tallied > _TALLY_SECONDS:
            used_tokens = scheduler.used_tokens if step.update.used_tokens is None else step.update.used_tokens
            self._state = Tally(
                used_tokens=used_tokens,
                running=scheduler.running,
                paused=scheduler.paused,
                waiting=scheduler.waiting,
                kv_tokens=self._pacer.capacity.kv_tokens if self._pacer.capacity else 0,
                seconds_left=self._pacer.seconds_left(now),
            )
        # With the answers, so that after a kill the counters cover at least what is stored.
        if step.finished or now - self._tallied > _TALLY_SECONDS:
            self._tally()
        if now - self._checkpointed >= self._prepared.settings.checkpoint_every:
            self.checkpoint()
        self.tick(GENERATING)

    def died(self, reason: str) -> None:
        # Slurm signals every process of a job, so the engine may have died of our own signal.
        self._stop.check()
        self._counts["restarts"] += 1
        self._state = Tally()
        self.checkpoint()
        self._display.note(reason)

    def set_aside(self, sample: SampleId, reason: str) -> None:
        self._recorder.note(SetAside(sample=sample, reason=reason))
        self._display.note(
            f"Sample {sample.round} of {sample.task} {sample.problem} kills the engine, and is set aside."
        )

    def change_hand(self, taken: Collection[SampleId], given: Collection[SampleId]) -> None:
        self._progress.change_hand(taken, given)

    def checkpoint(self) -> None:
        begun = {s: draft.tokens[:] for s, draft in self._drafts.items() if draft.tokens and s not in self.lengths}
        self._recorder.checkpoint(begun)
        self._checkpointed = time.monotonic()
        self._tally()

    def tick(self, phase: str, detail: str = "") -> None:
        """To be called at least every second. Raises when the run must end."""
        self._recorder.check()
        self._stop.check()
        if self._display.due or phase != self._claim.phase:
            self._claim.phase, self._claim.tally = phase, self._live_tally(phase, detail)
            self._progress.update(self._recorder.verdicts, self._claim.tally)
            self._display.show(phase, detail, self._progress)

    def _pace(self, step: Step, scheduler: Scheduler, now: float) -> None:
        left_out = self._pacer.left_out
        earlier = len(left_out)
        self._pacer.stepped(step, scheduler, now)
        if len(left_out) > earlier:
            rounds = min(sample.round for sample in left_out)
            self._display.note(f"The budget has room for {rounds} samples of each problem, so no later round starts.")
        just_spent = not self.out_of_time and self._pacer.is_out_of_time(now)
        self.out_of_time |= just_spent
        if just_spent or (left_out and scheduler.done):
            unfinished = [sample for sample in self._drafts if sample not in self.lengths] if just_spent else []
            self._recorder.note(LeftOut(time=time.time(), samples=[*left_out, *unfinished]))

    def _count(self, step: Step) -> None:
        counts, update = self._counts, step.update
        if update.preemptions and not counts["preemptions"] and self._prepared.settings.schedule != "off":
            self._display.note(
                f"vLLM preempted a sample, with evalrun {update.steps} steps behind. That costs time, but no answer."
            )
        counts["generated_tokens"] += step.generated_tokens
        counts["recomputed_tokens"] += update.recomputed_tokens
        counts["preemptions"] += update.preemptions
        counts["pauses"] += step.pauses
        counts["steps"] += update.steps

    def _store(self, sample: SampleId, finish_reason: FinishReason) -> None:
        tokens, decode = self._drafts[sample].tokens, self._prepared.tokenizer.answer
        self._recorder.store(lambda: Answer(sample, decode(tokens, finish_reason), len(tokens), finish_reason), tokens)
        self.lengths[sample] = len(tokens)
        self._progress.answered[sample.task] += 1

    def _current_tally(self) -> Tally:
        return replace(self._state, time=time.time(), **self._counts)

    def _live_tally(self, phase: str, detail: str) -> Tally:
        """With what only those who watch need: the speed, and when anything last happened."""
        tally, recent = self._current_tally(), self._recent
        signs_of_life = (phase, detail, tally.generated_tokens, phase != GENERATING and len(self._recorder.verdicts))
        if signs_of_life != self._signs_of_life:
            self._signs_of_life, self._progressed = signs_of_life, tally.time
        if phase != GENERATING:
            recent.clear()
        recent.append(tally)
        while len(recent) > 2 and tally.time - recent[0].time > _SPEED_WINDOW_SECONDS:
            recent.popleft()
        speed = (tally.generated_tokens - recent[0].generated_tokens) / max(tally.time - recent[0].time, 1e-9)
        return replace(tally, tokens_per_second=speed, progressed=self._progressed)

    def _tally(self) -> None:
        self._recorder.note(self._current_tally())
        self._tallied = time.monotonic()
