"""On a job's PYTHONPATH, this gives its shard the simulated engine, and cards for the GPUs that Slurm hands out."""

import os
import sys
from pathlib import Path

if "evalrun.cli.job" in sys.orig_argv and "shard" in sys.orig_argv:
    from evalrun.discovery import machine
    from evalrun.runner import engine_start
    from tests.launch import fakes

    engines = fakes.UnevenEngines if "TEST_UNEVEN" in os.environ else fakes.Engines
    engine_start.open_engine = engines(Path(os.environ["TEST_ENGINES"]))
    machine._survey = lambda: fakes.survey(os.environ["CUDA_VISIBLE_DEVICES"].split(","), os.environ["TEST_CARD"])
