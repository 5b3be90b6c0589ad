"""A comparison in a terminal."""

from collections.abc import Iterator
from typing import Any

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from evalrun.reporting.comparison import Comparison, TaskComparison
from evalrun.reporting.figures import counted, percent, points
from evalrun.reporting.text import printable


def render_comparison(comparison: Comparison) -> RenderableType:
    runs = zip("AB", comparison.models, comparison.run_dirs, strict=True)
    heads = [
        Text.assemble((f"{side}: {printable(model)}", "bold"), printable(f" ({path})")) for side, model, path in runs
    ]
    changes = [line for name, task in comparison.tasks.items() for line in _changes(name, task)]
    warnings = [Text(f"Warning: {printable(warning)}", "yellow") for warning in comparison.warnings]
    return Group(*heads, _scores(comparison), *changes, _differences(comparison), *warnings)


def _scores(comparison: Comparison) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    table.add_column("Task", overflow="fold")
    for heading in ("A", "B", "B - A", "95% CI", "Problems"):
        table.add_column(heading, justify="right")
    table.add_column("")
    for name, task in comparison.tasks.items():
        verdict = f"{'B' if task.difference > 0 else 'A'} is better" if task.significant else "within noise"
        difference, interval = Text(points(task.difference), "bold"), " to ".join(map(points, task.interval))
        scores = (percent(task.a), percent(task.b))
        table.add_row(Text(printable(name)), *scores, difference, interval, str(task.problems), verdict)
    return table


def _changes(name: str, task: TaskComparison) -> Iterator[RenderableType]:
    summary = f": B does better on {counted(task.better, 'problem')} and worse on {task.worse}."
    yield Text.assemble((printable(name), "bold"), summary, " Changed most:" if task.changed_most else "")
    table = Table.grid(padding=(0, 0, 0, 2), pad_edge=True)
    table.add_column(overflow="fold")
    for change in task.changed_most:
        table.add_row(Text(printable(change.problem)), f"{change.a:4.0%} -> {change.b:4.0%}")
    yield table


def _differences(comparison: Comparison) -> RenderableType:
    if not comparison.differences:
        return Text("The runs' settings, versions, hardware and speed are the same.")
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for heading in ("What differs", "A", "B"):
        table.add_column(heading, overflow="fold")
    for kind, values in comparison.differences.items():
        table.add_row(Text(kind.capitalize(), "bold"))
        for name, (a, b) in values.items():
            table.add_row(Text(f"  {printable(name)}"), _value(a), _value(b))
    return table


def _value(value: Any) -> Text:
    if value is None:
        return Text("-", "dim")
    return Text(f"{value:,}" if type(value) in (int, float) else printable(str(value)))
