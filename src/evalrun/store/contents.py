"""What a run folder holds, put together from all its workers' files."""

from array import array
from collections.abc import Collection
from dataclasses import dataclass, field

import msgspec

from evalrun.samples import Grading, SampleId, Verdict
from evalrun.store.answers import AnswerRef
from evalrun.store.folder import RunFolder
from evalrun.store.lines import Damage, read_records, unpack_tokens
from evalrun.store.records import (
    Checkpoint,
    Confined,
    Discarded,
    EngineStarted,
    Graded,
    JournalEntry,
    SetAside,
    Stored,
    Tally,
)
from evalrun.store.writer import CHECKPOINTS, JOURNAL

_JOURNAL: "msgspec.json.Decoder[JournalEntry]" = msgspec.json.Decoder(JournalEntry)
_CHECKPOINT = msgspec.json.Decoder(Checkpoint)


@dataclass
class Contents:
    answers: dict[SampleId, AnswerRef] = field(default_factory=dict)
    graded: list[Graded] = field(default_factory=list)
    set_aside: dict[SampleId, str] = field(default_factory=dict)
    engines: dict[str, list[EngineStarted]] = field(default_factory=dict)
    """By worker."""
    tallies: dict[str, list[Tally]] = field(default_factory=dict)
    """By worker, oldest first."""
    confinement: set[str] = field(default_factory=set)
    damage: list[Damage] = field(default_factory=list)

    def verdicts(self, grading: Grading, rules: str) -> dict[SampleId, Verdict]:
        """The newest verdict on each answer."""
        return {
            entry.sample: Verdict(entry.sample, grading, entry.outcome, entry.extracted, entry.detail)
            for entry in self.graded
            if entry.grading == grading and entry.rules == rules
        }

    def total(self, counter: str) -> int:
        """One of Tally's counters, over the whole run."""
        return sum(getattr(tallies[-1], counter) for tallies in self.tallies.values())


def read_contents(folder: RunFolder) -> Contents:
    """Reads the journals only, so it is quick whatever the answers' size."""
    contents = Contents()
    stored: list[AnswerRef] = []
    discarded = set()
    for worker_dir in folder.worker_dirs():
        for entry in read_records(worker_dir / JOURNAL, _JOURNAL, contents.damage):
            match entry:
                case Stored():
                    stored.append(AnswerRef(worker_dir, entry))
                case Graded():
                    contents.graded.append(entry)
                case Tally():
                    contents.tallies.setdefault(worker_dir.name, []).append(entry)
                case Discarded():
                    discarded.add(entry.answer)
                case SetAside():
                    contents.set_aside[entry.sample] = entry.reason
                case EngineStarted():
                    contents.engines.setdefault(worker_dir.name, []).append(entry)
                case Confined():
                    contents.confinement.add(entry.level)

    # Should two workers ever finish one sample, the first stands: a stored answer never changes.
    for answer in sorted(stored, key=lambda answer: answer.entry.time):
        if answer.key not in discarded:
            contents.answers.setdefault(answer.entry.sample, answer)
    keys = {answer.key for answer in contents.answers.values()}
    contents.graded = [entry for entry in contents.graded if entry.answer in keys]
    contents.set_aside = {sample: why for sample, why in contents.set_aside.items() if sample not in contents.answers}
    return contents


def read_checkpoints(
    folder: RunFolder, samples: Collection[SampleId], damage: list[Damage]
) -> "dict[SampleId, array[int]]":
    """The longest checkpoint of each of these samples that has one."""
    longest: dict[SampleId, array[int]] = {}
    for worker_dir in folder.worker_dirs():
        for record in read_records(worker_dir / CHECKPOINTS, _CHECKPOINT, damage):
            if record.sample in samples:
                tokens = unpack_tokens(record.token_ids)
                if len(tokens) > len(longest.get(record.sample, ())):
                    longest[record.sample] = tokens
    return longest


def drop_spent_checkpoints(folder: RunFolder) -> None:
    """For the holder of the whole run's claim. A file goes only when all its samples have their answers."""
    answered = read_contents(folder).answers
    for worker_dir in folder.worker_dirs():
        if all(record.sample in answered for record in read_records(worker_dir / CHECKPOINTS, _CHECKPOINT, [])):
            (worker_dir / CHECKPOINTS).unlink(missing_ok=True)
