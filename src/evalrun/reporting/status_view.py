"""Progress in a terminal: the pieces that the live display and `evalrun status` share."""

from collections.abc import Mapping, Sequence

from rich import box
from rich.console import Group, RenderableType
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from evalrun.reporting.figures import counted, percent
from evalrun.reporting.progress import TaskProgress
from evalrun.reporting.status import Load, RunStatus, WorkerStatus
from evalrun.reporting.text import command, duration, printable

_STATE_STYLES = {
    "queued": "cyan",
    "running": "cyan",
    "stalled": "bold red",
    "interrupted": "yellow",
    "finished": "green",
}


def task_bars(tasks: Mapping[str, TaskProgress]) -> Table:
    table = Table.grid(padding=(0, 2))
    for name, task in tasks.items():
        table.add_row(Text(printable(name)), ProgressBar(task.wanted, task.answered, width=20), task_line(task))
    return table


def task_line(task: TaskProgress) -> str:
    counts = f"{task.answered}/{task.wanted} done, {task.graded} graded"
    if task.score is None:
        return counts
    return f"{counts}, {percent(task.score)} in {counted(task.finished_rounds, 'round')}"


def load_line(load: Load) -> str:
    if not load.running or load.cache_use is None:
        return ""
    return (
        f"{load.tokens_per_second:,.0f} tokens/s, cache {load.cache_use:.0%} full, "
        f"{load.running} running, {load.paused} paused"
    )


def time_left(load: Load) -> str:
    return f"about {duration(max(load.seconds_left, 1))} left" if load.seconds_left else ""


def worker_rows(workers: Sequence[WorkerStatus]) -> Table:
    table = Table.grid(padding=(0, 2))
    for worker in workers:
        cells = (worker.scope, worker.host, worker_phase(worker), load_line(worker.load), time_left(worker.load))
        table.add_row(*(Text(printable(cell)) for cell in cells), style="red" if worker.stalled_seconds else "dim")
    return table


def worker_phase(worker: WorkerStatus) -> str:
    if worker.stalled_seconds:
        return f"{worker.phase}: no progress for {duration(worker.stalled_seconds)}"
    return worker.phase


def render_status(status: RunStatus) -> RenderableType:
    heading = Text.assemble((printable(status.model), "bold"), ": ", _state(status))
    if left := time_left(status.load):
        heading.append(f", {left}")
    parts: list[RenderableType] = [heading, task_bars(status.tasks)]
    lines = [load_line(status.load)]
    if len(status.workers) == 1:
        lines.insert(0, f"{worker_phase(status.workers[0])}, on {status.workers[0].host}")
    elif status.workers:
        parts.append(worker_rows(status.workers))
    lines += [f"Run folder: {status.run_dir}", _advice(status)]
    return Group(*parts, Text(printable("\n".join(filter(None, lines))), overflow="ignore", no_wrap=True))


def render_runs(runs: Sequence[RunStatus]) -> RenderableType:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    table.add_column("Run", overflow="fold")
    table.add_column("State")
    for heading in ("Done", "Left", "pass@1"):
        table.add_column(heading, justify="right")
    for run in runs:
        tasks, seconds_left = run.tasks.values(), run.load.seconds_left
        table.add_row(
            Text(printable(f"{run.run_dir.parent.name}/{run.run_dir.name}")),
            _state(run),
            f"{sum(task.answered for task in tasks)}/{sum(task.wanted for task in tasks)}",
            duration(seconds_left) if seconds_left else "",
            Text("\n".join(f"{printable(name)} {t.score:.1%}" for name, t in run.tasks.items() if t.score is not None)),
        )
    return table


def _state(status: RunStatus) -> Text:
    return Text(status.state + " (cut short by the budget)" * status.cut_by_budget, _STATE_STYLES[status.state])


def _advice(status: RunStatus) -> str:
    resume = command("resume", status.run_dir)
    if status.state == "stalled":
        return f"See workers/*/vllm.log there. If you stop the run, {resume} goes on."
    if status.state == "interrupted" or status.cut_by_budget:
        return f"{resume} goes on."
    return f"{command('report', status.run_dir)} has the results." if status.state == "finished" else ""
