"""`evalrun plan`."""

import contextlib
import sys
from collections.abc import Sequence

from evalrun.cli.options import Parser, read_settings, read_sweep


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
    parser.add_multirun()
    options = parser.read(argv)
    points = read_sweep(options) if options.multirun else {"": read_settings(options)}

    from evalrun.cli.output import print_json, stdout
    from evalrun.reporting.plan_view import render_plan
    from evalrun.reporting.text import printable
    from evalrun.runner.preparing.preflight import plan_only

    with contextlib.redirect_stdout(sys.stderr):
        plans = {label: plan_only(settings) for label, settings in points.items()}
    if options.json and options.multirun:
        print_json({"plans": [{"point": label, "plan": plan.to_json()} for label, plan in plans.items()]})
    elif options.json:
        print_json(plans[""].to_json())
    else:
        for label, plan in plans.items():
            if label:
                stdout().print(printable(f"\n{label}"), style="bold reverse")
            stdout().print(render_plan(plan))
