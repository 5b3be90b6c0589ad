"""`evalrun plan`."""

import contextlib
import sys
from collections.abc import Sequence

from evalrun.cli.options import Parser, read_settings


def main(argv: Sequence[str]) -> None:
    parser = Parser(
        "plan",
        "Will it fit, with which settings, and how long will it take? Needs no GPU and no weights.",
        [
            "evalrun plan model=r1-distill-1.5b task=lcb hardware=h100",
            "evalrun plan model=r1-distill-70b task=aime24 hardware=a100-80gb hardware.gpus=8 budget=4h",
        ],
    )
    parser.add_settings()
    options = parser.read(argv)
    settings = read_settings(options)

    from evalrun.cli.output import print_json, stdout
    from evalrun.reporting.plan_view import render_plan
    from evalrun.runner.preflight import plan_only

    with contextlib.redirect_stdout(sys.stderr):
        plan = plan_only(settings)
    if options.json:
        print_json(plan.to_json())
    else:
        stdout().print(render_plan(plan))
