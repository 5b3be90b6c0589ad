"""How evenly samples are dealt, in simulation: python -m benchmarks.shards TRACES

TRACES is a folder of length traces; docs/scheduling.md names them. The exit code is 1 if the target is missed.
"""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from benchmarks.scheduling import Case
from evalrun.launch.dealing import deal
from evalrun.runner.simulation import replay, total
from evalrun.runner.simulation_setup import Setup
from evalrun.samples import SampleId

SHARDS = 8
MOST_OVER_MEAN = 1.10
CASES = [
    Case(model, hardware, trace, samples)
    for trace, samples in (
        ("gpqa_exaone-32b", 16),
        ("gpqa_gpt-oss-20b", 16),
        ("aime24_qwen3-0.6b", 32),
        ("aime24_qwen3-1.7b", 32),
        ("aime24_datarus-r1-14b", 32),
    )
    for model, hardware in (("r1-distill-1.5b", "h100"), ("r1-distill-7b", "a100-40gb"), ("r1-distill-32b", "h200"))
]


def slowest_over_mean(setup: Setup, hands: Sequence[Sequence[SampleId]]) -> float:
    """Of generating alone. The engines' start, the same for all, would make the ratio smaller."""
    requests = {request.sample: request for request in setup.requests}
    seconds = [total(replay(setup, "adaptive", [requests[sample] for sample in hand])).seconds for hand in hands]
    return max(seconds) / fmean(seconds)


def by_problem(samples: Sequence[SampleId]) -> list[list[SampleId]]:
    """The usual way to shard, for comparison: each problem goes to one shard."""
    places = {problem: place for place, problem in enumerate(dict.fromkeys(sample.problem for sample in samples))}
    return [[sample for sample in samples if places[sample.problem] % SHARDS == shard] for shard in range(SHARDS)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", type=Path)
    traces = parser.parse_args().traces
    print(f"Simulated time of the slowest of {SHARDS} shards over their mean\n")
    print("| Model, card | Trace x samples | evalrun | By problem |\n|---|---|--:|--:|")
    worst = 0.0
    for case in CASES:
        setup = case.setup(traces)
        samples = sorted((request.sample for request in setup.requests), key=lambda sample: sample.round)
        ours = slowest_over_mean(setup, deal(samples, SHARDS, setup.priors, {}))
        print(f"| {case.title} | {ours:.3f} | {slowest_over_mean(setup, by_problem(samples)):.3f} |", flush=True)
        worst = max(worst, ours)
    sys.exit(worst > MOST_OVER_MEAN)


if __name__ == "__main__":
    main()
