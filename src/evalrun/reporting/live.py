"""The display during a run: redrawn in a terminal, and a plain line at intervals in a log."""

import time
from collections import Counter, deque
from collections.abc import Collection, Sequence
from typing import Self

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from evalrun.reporting.text import duration, printable
from evalrun.samples import SampleId, Verdict
from evalrun.store.records import Tally

_REDRAW_SECONDS = 0.25
_LINE_SECONDS = 30.0
_SPEED_WINDOW_SECONDS = 20.0


class Progress:
    def __init__(
        self, samples: Sequence[SampleId], unanswered: Collection[SampleId], verdicts: Sequence[Verdict]
    ) -> None:
        self.wanted = Counter(sample.task for sample in samples)
        self.answered = Counter(sample.task for sample in samples if sample not in unanswered)
        self.graded = Counter(verdict.sample.task for verdict in verdicts)
        self._new_verdicts = 0
        self._tallies: deque[Tally] = deque()

    def update(self, new_verdicts: Sequence[Verdict], tally: Tally) -> None:
        """`new_verdicts` are all those of this process so far."""
        unseen = new_verdicts[self._new_verdicts :]
        self._new_verdicts += len(unseen)
        self.graded.update(verdict.sample.task for verdict in unseen)
        self._tallies.append(tally)
        while tally.time - self._tallies[0].time > _SPEED_WINDOW_SECONDS:
            self._tallies.popleft()

    def engine_state(self) -> str:
        if len(self._tallies) < 2 or not self._tallies[-1].running:
            return ""
        first, last = self._tallies[0], self._tallies[-1]
        speed = (last.generated_tokens - first.generated_tokens) / max(last.time - first.time, 1e-9)
        return (
            f"{speed:,.0f} tokens/s, {last.running} running, {last.paused} paused, {last.used_tokens:,} tokens cached"
        )


class Display:
    def __init__(self, console: Console) -> None:
        self._console = console
        self._live = Live(console=console, transient=True, refresh_per_second=4) if console.is_interactive else None
        self._spinner = Spinner("dots")
        self._began = self._shown = self._printed = time.monotonic()
        self._phase = ""

    def __enter__(self) -> Self:
        if self._live:
            self._live.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._live:
            self._live.stop()

    @property
    def due(self) -> bool:
        return time.monotonic() - self._shown >= _REDRAW_SECONDS

    def print(self, renderable: RenderableType) -> None:
        self._console.print(renderable)

    def note(self, message: str) -> None:
        self._console.print(Text(printable(message)), soft_wrap=True)

    def show(self, phase: str, detail: str = "", progress: Progress | None = None) -> None:
        self._shown = time.monotonic()
        detail = printable(detail or (progress.engine_state() if progress else ""))
        heading = f"{phase} ({duration(self._shown - self._began)})"
        if self._live:
            self._spinner.update(text=Text(heading))
            bars = [_bars(progress)] if progress else []
            self._live.update(Group(self._spinner, *bars, Text(detail, "dim", no_wrap=True, overflow="ellipsis")))
        elif phase != self._phase or self._shown - self._printed >= _LINE_SECONDS:
            self._printed = self._shown
            counts = [f"{task} {_counts(progress, task)}" for task in progress.wanted] if progress else []
            self.note(" | ".join(filter(None, [heading, *counts, detail[:160]])))
        self._phase = phase


def _bars(progress: Progress) -> Table:
    table = Table.grid(padding=(0, 2))
    for task, wanted in progress.wanted.items():
        table.add_row(Text(task), ProgressBar(wanted, progress.answered[task], width=30), _counts(progress, task))
    return table


def _counts(progress: Progress, task: str) -> str:
    return f"{progress.answered[task]}/{progress.wanted[task]} done, {progress.graded[task]} graded"
