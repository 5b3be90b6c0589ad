"""Stored answers, read one at a time."""

import contextlib
import itertools
from array import array
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec

from evalrun.errors import EvalrunError
from evalrun.samples import Answer
from evalrun.store.lines import Damage, body_of, unpack_tokens
from evalrun.store.records import AnswerText, Stored

ANSWERS = "answers.jsonl"
_ANSWER = msgspec.json.Decoder(AnswerText)


class AnswerRef(NamedTuple):
    """An answer without its text."""

    worker_dir: Path
    entry: Stored

    @property
    def key(self) -> str:
        return f"{self.worker_dir.name}:{self.entry.offset}"

    def read(self) -> Answer:
        record = self._record()
        return Answer(record.sample, record.text, self.entry.tokens, record.finish_reason)

    def read_token_ids(self) -> "array[int]":
        return unpack_tokens(self._record().token_ids)

    def _record(self) -> AnswerText:
        for _, body in _read_bodies(self.worker_dir, [self]):
            if body is not None:
                return _ANSWER.decode(body)
        raise EvalrunError(f"An answer is damaged: {self.damage}. `evalrun resume` will generate it again.")

    @property
    def damage(self) -> Damage:
        return Damage(self.worker_dir / ANSWERS, f"byte {self.entry.offset}")


def find_damaged(answers: Iterable[AnswerRef]) -> list[AnswerRef]:
    """Reads each answer and checks its sum."""
    in_file_order = sorted(answers, key=lambda answer: (answer.worker_dir.name, answer.entry.offset))
    return [
        answer
        for worker_dir, group in itertools.groupby(in_file_order, key=lambda answer: answer.worker_dir)
        for answer, body in _read_bodies(worker_dir, group)
        if body is None
    ]


def _read_bodies(worker_dir: Path, answers: Iterable[AnswerRef]) -> Iterator[tuple[AnswerRef, bytes | None]]:
    with contextlib.ExitStack() as stack:
        try:
            file = stack.enter_context((worker_dir / ANSWERS).open("rb"))
        except FileNotFoundError:
            yield from ((answer, None) for answer in answers)
            return
        for answer in answers:
            file.seek(answer.entry.offset)
            yield answer, body_of(file.read(answer.entry.size))
