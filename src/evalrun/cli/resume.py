"""`evalrun resume RUN`."""

from collections.abc import Sequence
from pathlib import Path

from evalrun.cli.options import Parser
from evalrun.cli.run import run_and_report


def main(argv: Sequence[str]) -> None:
    parser = Parser(
        "resume",
        "Go on from a run folder, with its own settings and any that you change.",
        ["evalrun resume outputs/r1-distill-7b/lcb-1f0c9a2e", "evalrun resume RUN samples=16 hardware=h200"],
    )
    parser.add_argument("run", type=Path, metavar="RUN", help="the run folder")
    parser.add_argument("settings", nargs="*", metavar="SETTING=VALUE", help="what to change")
    parser.add_argument("--config-dir", "-cd", type=Path, help="a folder with presets of your own")
    options = parser.read(argv)

    from evalrun.config.amend import amend
    from evalrun.store.folder import RunFolder

    stored = RunFolder.open(options.run).start().settings
    settings = amend(stored, options.settings, options.config_dir)
    run_and_report(settings.model_copy(update={"run_dir": options.run.absolute()}), as_json=options.json)
