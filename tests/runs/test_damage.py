import json
import resource
import signal

import pytest

from evalrun.errors import BadInput, EvalrunError
from evalrun.samples import SampleId
from evalrun.store.folder import RunFolder


def flip(file, line_number):
    lines = file.read_bytes().splitlines(keepends=True)
    record = json.loads(lines[line_number])["record"]
    line = bytearray(lines[line_number])
    line[len(line) // 2] ^= 1
    file.write_bytes(b"".join([*lines[:line_number], line, *lines[line_number + 1 :]]))
    return record


def only_file(bench, name):
    [file] = bench.run_dir.glob(f"workers/*/{name}")
    return file


def test_a_torn_last_record_is_dropped_quietly(bench):
    bench.run()
    texts, journal = bench.texts(), only_file(bench, "journal.jsonl")
    content = journal.read_bytes()
    journal.write_bytes(content[: content.rindex(b'"kind":"stored"')])
    assert bench.run().complete
    assert (len(bench.submitted), bench.texts()) == (1, texts)
    assert "Damaged" not in bench.printed


def test_a_damaged_answer_is_reported_and_it_alone_is_redone(bench):
    bench.run()
    texts = bench.texts()
    record = flip(only_file(bench, "answers.jsonl"), 3)
    assert bench.run().complete
    assert (bench.submitted, bench.texts()) == ([(SampleId(*record["sample"]), 0)], texts)
    assert "Damaged records: 1" in bench.printed and "answers.jsonl" in bench.printed
    assert bench.run().complete and bench.starts == 0


def test_a_line_removed_from_the_answers_costs_only_that_answer(bench):
    bench.run()
    texts, file = bench.texts(), only_file(bench, "answers.jsonl")
    lines = file.read_bytes().splitlines(keepends=True)
    file.write_bytes(b"".join(lines[:2] + lines[3:]))
    assert bench.run().complete
    assert (bench.submitted, bench.texts()) == ([(SampleId(*json.loads(lines[2])["record"]["sample"]), 0)], texts)


@pytest.mark.parametrize(("kind", "redone"), [("stored", 1), ("graded", 0)])
def test_a_damaged_journal_line_costs_only_what_it_held(bench, kind, redone):
    bench.run()
    texts, journal = bench.texts(), only_file(bench, "journal.jsonl")
    number = next(n for n, line in enumerate(journal.read_text().splitlines()) if f'"kind":"{kind}"' in line)
    flip(journal, number)
    assert bench.run().complete
    assert (len(bench.submitted), bench.texts()) == (redone, texts)
    assert f"journal.jsonl, line {number + 1}" in bench.printed


def test_a_disk_that_takes_no_more_stops_the_run_cleanly_and_it_resumes(bench):
    expected = bench.texts(bench.run("samples=16", f"run_dir={bench.folder / 'undisturbed'}").run_dir)
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    try:
        with pytest.raises(EvalrunError, match=r"Cannot write to .* What is stored is safe"):
            bench.run(
                "samples=16", before_poll=lambda _: resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
            )
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    stored = len(bench.texts())
    assert 0 < stored < 64
    assert bench.run("samples=16").complete
    assert (len({sample for sample, _ in bench.submitted}), bench.texts()) == (64 - stored, expected)


def test_a_newer_format_asks_for_an_upgrade(bench):
    bench.run()
    (bench.run_dir / "run.json").write_text('{"format": 2, "layout": "unknown to us"}')
    for attempt in (lambda: RunFolder.open(bench.run_dir), bench.run):
        with pytest.raises(BadInput, match=r"has format 2.*Upgrade evalrun"):
            attempt()
