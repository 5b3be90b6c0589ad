"""A benchmark's problems, free of lighteval's types so that they cross process boundaries cheaply."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evalrun.config.task import TaskSettings

TEST_COLUMNS = ("public_test_cases", "private_test_cases", "metadata")


@dataclass(frozen=True)
class StoredTests:
    """Where a coding problem's tests lie on disk: a row of an Arrow stream file with the TEST_COLUMNS, as strings."""

    file: Path
    row: int

    def read(self) -> dict[str, str]:
        """The row's columns, still encoded. The file is mapped, so only this row is read."""
        import pyarrow as pa

        with pa.memory_map(str(self.file)) as source:
            table = pa.ipc.open_stream(source).read_all().select(TEST_COLUMNS)
            row: dict[str, str] = table.slice(self.row, 1).to_pylist()[0]
        return row


@dataclass(frozen=True)
class Problem:
    id: str
    messages: Sequence[Mapping[str, str]]
    """The conversation, before the chat template."""
    doc: Mapping[str, Any]
    """Keyword arguments that rebuild lighteval's Doc."""
    tags: Mapping[str, str]
    """The task's `tags` columns, such as difficulty."""
    tests: StoredTests | None = None
    """Set for coding problems only."""


@dataclass(frozen=True)
class Benchmark:
    settings: TaskSettings
    definition: str
    """The name of its LightevalTaskConfig in `settings.file`."""
    problems: Sequence[Problem]
    source: str
    """A hub repository or a local path."""
    revision: str
    """The hub's commit, or a digest of the local rows."""
