"""A file of answers that were made elsewhere: a row for each, with `problem` and `text`."""

import difflib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from evalrun.errors import BadInput
from evalrun.samples import FinishReason, SampleId
from evalrun.workload.problem import Benchmark
from evalrun.workload.rows import Row, as_id, as_text, read_rows

_COLUMNS = ("problem", "text", "task", "model", "finish_reason")
# As vLLM and OpenAI, Anthropic and Gemini, and OpenAI's Responses API name a cut at the token limit.
_CUT_OFF = ("length", "max_tokens", "max_output_tokens")


@dataclass(frozen=True)
class AnswerRow:
    problem: str
    text: str
    task: str
    model: str
    finish_reason: FinishReason
    place: str


def read_answers(path: Path) -> list[AnswerRow]:
    return [_answer(row) for row in read_rows(path, _COLUMNS)]


def identify(rows: Sequence[AnswerRow], benchmarks: Sequence[Benchmark]) -> list[SampleId]:
    """Each row's sample. The answers to one problem are numbered in the file's order."""
    ids = {b.settings.name: {as_id(problem.id): problem.id for problem in b.problems} for b in benchmarks}
    seen: Counter[tuple[str, str]] = Counter()
    # A file for one task may call it anything. In a file for several, two tasks can have the same ids.
    is_for_one = len(ids) == 1 and len({row.task for row in rows} - {""}) <= 1
    samples = []
    for row in rows:
        task = next(iter(ids)) if is_for_one else row.task
        if not task:
            raise BadInput(f'{row.place}: no "task". With several tasks, each row needs one of {", ".join(ids)}.')
        if task not in ids:
            raise BadInput(f"{row.place}: {_other_task(row)}")
        if (problem := ids[task].get(row.problem)) is None:
            raise BadInput(f"{row.place}: {task} has no problem {row.problem[:80]!r}. {_hint(row, task, ids[task])}")
        samples.append(SampleId(task, problem, seen[task, problem]))
        seen[task, problem] += 1
    return samples


def _answer(row: Row) -> AnswerRow:
    task, model, reason = (as_text(row.values.get(column)).strip() for column in ("task", "model", "finish_reason"))
    finish_reason: FinishReason = "length" if reason.lower() in _CUT_OFF else "stop"
    # An API that keeps the reasoning apart gives null where the limit came inside it.
    is_empty = finish_reason == "length" and "text" in row.values and row.values["text"] is None
    for column in ("problem",) if is_empty else ("problem", "text"):
        if (value := row.values.get(column)) is None:
            raise BadInput(f'{row.place}: no "{column}". Each row needs {{"problem": ID, "text": ANSWER}}.')
        if isinstance(value, bool) or not isinstance(value, str | int | float):
            raise BadInput(f'{row.place}: "{column}" must be a string. Give each answer a row of its own.')
    return AnswerRow(as_id(row.values["problem"]), as_text(row.values["text"]), task, model, finish_reason, row.place)


def _other_task(row: AnswerRow) -> str:
    return f"The row is for {row.task[:80]!r}: name all of the file's tasks, as in task=[aime24,lcb]."


def _hint(row: AnswerRow, task: str, ids: dict[str, str]) -> str:
    if row.task and row.task != task:
        return _other_task(row)
    examples = difflib.get_close_matches(row.problem[:80], ids, n=2, cutoff=0.8) or list(ids)[:2]
    return (
        f"Its {len(ids)} problems have ids such as {' and '.join(ids[example] for example in examples)}. "
        f"Check the id, and that data.{task}=, limit= and the release include it."
    )
