"""`evalrun SETTINGS`."""

import contextlib
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from evalrun.cli.options import Parser, read_settings

if TYPE_CHECKING:
    from evalrun.config.settings import Settings


def main(argv: Sequence[str]) -> None:
    parser = Parser(
        "run",
        "Plan, run and report. The same command again resumes.",
        ["evalrun model=r1-distill-1.5b task=lcb", "evalrun model=./checkpoint task=[aime24,gpqa] samples=8"],
    )
    parser.add_settings()
    options = parser.read(argv)
    run_and_report(read_settings(options), as_json=options.json)


def run_and_report(settings: "Settings", *, as_json: bool) -> None:
    from evalrun.cli.output import print_results, stderr
    from evalrun.launch.node import run_on_this_node
    from evalrun.reporting.live import Display
    from evalrun.reporting.results import require_complete

    # Task files and libraries may print, and stdout is for the results.
    with contextlib.redirect_stdout(sys.stderr), Display(stderr()) as display:
        results = run_on_this_node(settings, display)
    print_results(results, as_json=as_json)
    require_complete(results)
