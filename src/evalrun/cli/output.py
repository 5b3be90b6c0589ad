"""Results go to stdout. Progress and logs go to stderr."""

import json

import yaml
from rich.console import Console

from evalrun.config.settings import Settings


def stdout() -> Console:
    return Console(markup=False, emoji=False, highlight=False)


def stderr() -> Console:
    return Console(stderr=True, markup=False, emoji=False, highlight=False)


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2, allow_nan=False))


def print_settings(settings: Settings, *, as_json: bool) -> None:
    tree = settings.model_dump(mode="json")
    if as_json:
        print_json(tree)
    else:
        print(yaml.safe_dump(tree, sort_keys=False, allow_unicode=True), end="")
