"""A run on this node."""

from evalrun.config.settings import Settings
from evalrun.reporting.live import Display
from evalrun.reporting.results import Results
from evalrun.runner.run import run


def run_on_this_node(settings: Settings, display: Display) -> Results:
    return run(settings, display)
