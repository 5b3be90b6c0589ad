"""A run of format 1, which every version must open. Never regenerate it.

It has a finished round of the stand-in problems, and a second one that a signal interrupted.
"""

import json
import shutil
from pathlib import Path

import pytest

import evalrun
from evalrun.cli.main import execute
from evalrun.samples import SampleId


@pytest.fixture
def run_dir(tmp_path):
    return shutil.copytree(Path(__file__).parent / "format_1", tmp_path / "old")


def test_it_has_its_scores(run_dir):
    results = evalrun.load(run_dir)
    score = results.tasks["lcb"]
    assert (results.complete, score.problems, score.samples, score.pass_at_1) == (False, 4, 1, 0)


def test_the_commands_read_it(run_dir, capsys):
    assert execute(["status", str(run_dir)]) == 0
    assert "interrupted" in capsys.readouterr().out
    assert execute(["export", str(run_dir), "--format", "jsonl"]) == 0
    rows = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert len(rows) == 7
    assert all(
        row["tokens"] == min(40 + SampleId("lcb", row["problem"], row["sample"]).seed(0) % 100, 128) for row in rows
    )
    execute(["report", str(run_dir)])
    assert (run_dir / "report.html").is_file()


def test_it_resumes_from_its_checkpoints_to_the_answers_of_a_new_run(run_dir, bench):
    expected = bench.texts(bench.run().run_dir)
    assert bench.run(f"run_dir={run_dir}").complete
    assert [tokens for _, tokens in bench.submitted] == [84]
    assert bench.texts(run_dir) == expected
