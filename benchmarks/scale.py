"""Time, disk and memory of a run at the usual size and at ten times that, and of `status` and resuming afterwards.

    python -m benchmarks.scale

The engine is simulated, so the time is evalrun's own work and the simulator's. Each step runs in a process of its own.
"""

import argparse
import io
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console

from benchmarks.stand_in import simulated, stand_in_settings
from evalrun.reporting.live import Display
from evalrun.runner.run import run
from evalrun.samples import SampleId
from evalrun.scheduling.view import Capacity

_PROBLEMS = 269
_CAPACITY = Capacity(kv_tokens=2_161_984, block_tokens=16, max_num_seqs=512)


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_bytes: int

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.peak_bytes / 1e9:.2f} GB"


def answer_length(sample: SampleId) -> int:
    return 4000 + sample.seed(0) % 16001


def _run(folder: Path, samples: int) -> None:
    settings = stand_in_settings(folder, _PROBLEMS, [f"samples={samples}", f"run_dir={folder / 'run'}"])
    results = run(settings, Display(Console(file=io.StringIO())), simulated(answer_length, _CAPACITY, poll_steps=128))
    if not results.complete:
        raise SystemExit("The run is not complete.")


def _measure(*arguments: object) -> Cost:
    began = time.monotonic()
    process = subprocess.Popen([sys.executable, "-m", *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{arguments} failed.")
    return Cost(time.monotonic() - began, usage.ru_maxrss * 1024)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, nargs="+", default=[16, 160], help="of each of 269 problems")
    parser.add_argument("--run-in", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.run_in:
        return _run(options.run_in, options.samples[0])

    print("| Samples | Run | Disk | `status` | Resume |\n|---|---|---|---|---|")
    rows = []
    for samples in options.samples:
        with tempfile.TemporaryDirectory() as folder:
            command = ("benchmarks.scale", "--run-in", folder, "--samples", samples)
            whole = _measure(*command)
            disk_bytes = sum(file.stat().st_size for file in Path(folder, "run").rglob("*") if file.is_file())
            status = _measure("evalrun", "status", Path(folder, "run"))
            resume = _measure(*command)
        print(f"| {_PROBLEMS * samples:,} | {whole} | {disk_bytes / 1e9:.2f} GB | {status} | {resume} |", flush=True)
        rows.append((whole.seconds, disk_bytes, whole.peak_bytes))
    ratios = (
        f"{name} x{last / first:.1f}"
        for name, first, last in zip(("time", "disk", "memory"), rows[0], rows[-1], strict=True)
    )
    print(f"\nSamples x{options.samples[-1] / options.samples[0]:.0f}: {', '.join(ratios)}")
    return None


if __name__ == "__main__":
    main()
