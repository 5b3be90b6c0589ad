"""The final score table."""

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from evalrun.reporting.results import Results
from evalrun.reporting.text import printable


def render_results(results: Results) -> RenderableType:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    table.add_column("Task")
    for heading in ("pass@1", "95% CI", "Rerun SE", "Problems", "Samples", "Cut off"):
        table.add_column(heading, justify="right")
    for task, score in results.tasks.items():
        interval = "-".join(f"{100 * end:.1f}" for end in score.interval) if score.interval else "-"
        row = (_percent(score.pass_at_1), interval, _percent(score.rerun_se), str(score.problems), str(score.samples))
        table.add_row(Text(task), *row, _percent(score.truncated))

    engine = results.engine
    lines = [
        f"{engine.generated_tokens:,} tokens generated, {engine.recomputed_tokens:,} recomputed; "
        f"{engine.preemptions:,} preemptions, {engine.pauses:,} pauses.",
        f"Run folder: {results.run_dir}",
    ]
    state = "" if results.complete else " (PARTIAL: finished rounds only)"
    return Group(Text(printable(results.model) + state, "bold"), table, Text(printable("\n".join(lines))))


def _percent(fraction: float | None) -> str:
    return "-" if fraction is None else f"{100 * fraction:.1f}%"
