"""What is left to do of some samples, given what the run folder holds."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

from evalrun.reporting.stored_run import usable_verdicts
from evalrun.runner.loop import Draft
from evalrun.runner.preparing.prepare import Prepared
from evalrun.samples import SampleId, Verdict
from evalrun.store.answers import AnswerRef, find_damaged
from evalrun.store.contents import Contents, read_checkpoints, read_contents
from evalrun.store.folder import RunFolder
from evalrun.store.records import Start


@dataclass(frozen=True)
class Backlog:
    drafts: dict[SampleId, Draft]
    ungraded: Sequence[AnswerRef]
    damaged: Sequence[AnswerRef]
    verdicts: Sequence[Verdict]
    lengths: Mapping[SampleId, int]
    """Of all the run's answers, for the forecast."""


@dataclass(frozen=True)
class Remainder:
    """What there is to deal out."""

    samples: list[SampleId]
    """Those that lack a sound answer or a verdict."""
    lengths: Mapping[SampleId, int]
    """Of all the run's sound answers."""
    beyond_budget: Collection[SampleId] = ()
    """Those that a worker has left out for lack of time."""

    @property
    def unanswered(self) -> list[SampleId]:
        return [sample for sample in self.samples if sample not in self.lengths]


def read_remainder(folder: RunFolder, samples: Sequence[SampleId], start: Start | None = None) -> Remainder:
    """`start` is a request that is not stored yet."""
    start, contents = start or folder.start(), read_contents(folder)
    _remove_damaged(contents, samples)
    verdicts = usable_verdicts(start, contents)
    left = [sample for sample in samples if sample not in contents.answers or sample not in verdicts]
    return Remainder(left, _lengths(contents), contents.beyond_budget())


def read_backlog(
    prepared: Prepared, folder: RunFolder, samples: Sequence[SampleId], notify: Callable[[str], None]
) -> Backlog:
    contents = read_contents(folder)
    damaged = _remove_damaged(contents, samples)
    answered = [sample for sample in samples if sample in contents.answers]
    verdicts = usable_verdicts(prepared.start(), contents)

    drafts = {sample: Draft(prepared.request(sample)) for sample in samples if sample not in contents.answers}
    for sample, tokens in read_checkpoints(folder, drafts, contents.damage).items():
        drafts[sample].tokens.extend(tokens)

    if damage := [*(answer.damage for answer in damaged), *contents.damage]:
        places = "; ".join(map(str, damage[:3])) + ("; ..." if len(damage) > 3 else "")
        notify(f"Damaged records: {len(damage)} ({places}). Only what they held is redone.")
    return Backlog(
        drafts=drafts,
        ungraded=[contents.answers[sample] for sample in answered if sample not in verdicts],
        damaged=damaged,
        verdicts=[verdicts[sample] for sample in answered if sample in verdicts],
        lengths=_lengths(contents),
    )


def _remove_damaged(contents: Contents, samples: Sequence[SampleId]) -> list[AnswerRef]:
    damaged = find_damaged(contents.answers[sample] for sample in samples if sample in contents.answers)
    for answer in damaged:
        del contents.answers[answer.entry.sample]
    return damaged


def _lengths(contents: Contents) -> dict[SampleId, int]:
    return {sample: answer.entry.tokens for sample, answer in contents.answers.items()}
