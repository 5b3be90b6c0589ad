"""A run's results: scores over its finished rounds, and the engine's counters."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from evalrun.errors import EvalrunError
from evalrun.reporting.scores import TaskScore, score_task
from evalrun.samples import Grading, SampleId, Verdict
from evalrun.store.contents import Contents, read_contents
from evalrun.store.folder import RunFolder
from evalrun.store.lines import pretty
from evalrun.store.records import FORMAT, Start, TaskTarget


@dataclass(frozen=True)
class EngineTotals:
    kv_tokens: int | None
    predicted_kv_tokens: int | None
    preemptions: int
    pauses: int
    generated_tokens: int
    recomputed_tokens: int
    resumed_tokens: int
    restarts: int


@dataclass(frozen=True)
class Results:
    run_dir: Path
    model: str
    grading: Grading
    complete: bool
    tasks: Mapping[str, TaskScore]
    engine: EngineTotals
    missing: int
    """Samples without an answer."""
    ungraded: int
    """Answers without a verdict."""
    set_aside: Mapping[SampleId, str]
    confinement: tuple[str, ...]

    def to_json(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "complete": self.complete,
            "run_dir": str(self.run_dir),
            "model": self.model,
            "grading": self.grading,
            "tasks": {task: score.to_json() for task, score in self.tasks.items()},
            "engine": asdict(self.engine),
            "missing": self.missing,
            "ungraded": self.ungraded,
            "set_aside": [
                {"task": task, "problem": problem, "sample": number, "reason": reason}
                for (task, problem, number), reason in self.set_aside.items()
            ],
            "confinement": list(self.confinement),
        }


def read_results(folder: RunFolder, contents: Contents | None = None) -> Results:
    start, contents = folder.start(), contents or read_contents(folder)
    verdicts = usable_verdicts(start, contents)
    wanted = start.sample_ids()
    answered = [sample for sample in wanted if sample in contents.answers]
    ungraded = sum(sample not in verdicts for sample in answered)
    return Results(
        run_dir=folder.path,
        model=start.settings["model"]["name"],
        grading=start.grading,
        complete=len(answered) == len(wanted) and not ungraded,
        tasks={task: _score(task, target, contents, verdicts) for task, target in start.tasks.items()},
        engine=_engine_totals(contents),
        missing=len(wanted) - len(answered),
        ungraded=ungraded,
        set_aside={sample: contents.set_aside[sample] for sample in wanted if sample in contents.set_aside},
        confinement=tuple(sorted(contents.confinement)),
    )


def write_results(folder: RunFolder) -> Results:
    results = read_results(folder)
    folder.write_derived("results.json", pretty(results.to_json()))
    return results


def usable_verdicts(start: Start, contents: Contents) -> dict[SampleId, Verdict]:
    """Under the grading that was asked for, and without the grader's own failures."""
    verdicts = contents.verdicts(start.grading, start.grading_rules)
    return {sample: verdict for sample, verdict in verdicts.items() if verdict.correct is not None}


def finished_rounds(task: str, target: TaskTarget, verdicts: Mapping[SampleId, Verdict]) -> list[list[SampleId]]:
    """For each problem, its samples of the rounds in which every problem has a verdict.

    The first samples to finish are the short ones, which are right more often, so a part of a round is never scored.
    """
    rounds = [
        number
        for number in range(target.samples)
        if all(SampleId(task, problem, number) in verdicts for problem in target.problems)
    ]
    return [[SampleId(task, problem, number) for number in rounds] for problem in target.problems]


def _score(task: str, target: TaskTarget, contents: Contents, verdicts: Mapping[SampleId, Verdict]) -> TaskScore:
    rows = finished_rounds(task, target, verdicts)
    return score_task(
        [[bool(verdicts[sample].correct) for sample in row] for row in rows],
        [[contents.answers[sample].entry.finish_reason == "length" for sample in row] for row in rows],
    )


def _engine_totals(contents: Contents) -> EngineTotals:
    engine = max((e for starts in contents.engines.values() for e in starts), key=lambda e: e.time, default=None)
    counters = ("preemptions", "pauses", "generated_tokens", "recomputed_tokens", "resumed_tokens", "restarts")
    return EngineTotals(
        kv_tokens=engine.kv_tokens if engine else None,
        predicted_kv_tokens=engine.predicted_kv_tokens if engine else None,
        **{counter: contents.total(counter) for counter in counters},
    )


def require_complete(results: Results) -> None:
    faults = []
    if results.set_aside:
        faults.append(f"{len(results.set_aside)} samples kill the engine and were set aside (see results.json)")
    if results.missing > len(results.set_aside):
        faults.append(f"{results.missing - len(results.set_aside)} samples have no answer")
    if results.ungraded:
        faults.append(f"{results.ungraded} answers could not be graded")
    if faults:
        raise EvalrunError(f"The result is partial: {', and '.join(faults)}. `evalrun resume` tries them again.")
