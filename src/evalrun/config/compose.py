"""Hydra's composition. Nothing outside this file sees a DictConfig."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import yaml
from hydra import compose, initialize_config_search_path
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException, OverrideParseException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from evalrun.config.overrides import rewrite
from evalrun.config.presets import Presets
from evalrun.config.settings import Settings
from evalrun.config.validate import validate
from evalrun.errors import BadInput


def load_settings(arguments: Sequence[str], config_dir: Path | None = None, config_name: str = "config") -> Settings:
    """Settings from overrides as they are typed on the command line."""
    return validate(compose_tree(arguments, config_dir, config_name))


def compose_tree(arguments: Sequence[str], config_dir: Path | None, config_name: str) -> dict[str, Any]:
    if config_dir is not None and not config_dir.is_dir():
        raise BadInput(f"--config-dir {config_dir} is not a folder.")
    overrides = rewrite(arguments, Presets(config_dir))
    try:
        with _own_hydra(config_dir):
            config = compose(config_name, overrides.hydra)
            tree = cast(dict[str, Any], OmegaConf.to_container(config, resolve=True))
    except OverrideParseException as error:
        typed = error.override.lstrip("+")
        raise BadInput(f"Cannot read {typed!r}. Quote a value with special characters: \"NAME='VALUE'\".") from error
    except (HydraException, OmegaConfBaseException, yaml.YAMLError, UnicodeError) as error:
        raise BadInput(f"Cannot compose the settings: {_first_paragraph(error)}") from error

    for key, value in overrides.text.items():
        set_key(tree, key, value)
    tree.setdefault("model", None)
    # A user's config file chooses a task in its defaults list, which puts it under `task`.
    if (task := tree.pop("task", None)) and "name" in task:
        tree["tasks"] = {task["name"]: task}
    return tree


def set_key(tree: dict[str, Any], dotted_key: str, value: object) -> None:
    *parents, leaf = dotted_key.split(".")
    for parent in parents:
        if not isinstance(tree.get(parent), dict):
            tree[parent] = {}
        tree = tree[parent]
    tree[leaf] = value


@contextmanager
def _own_hydra(config_dir: Path | None) -> Iterator[None]:
    """Hydra is a process-wide singleton, and a caller may be using it."""
    callers = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    sources = [f"file://{folder.absolute()}" for folder in Presets(config_dir).folders]
    try:
        with initialize_config_search_path(sources, job_name="evalrun"):
            yield
    finally:
        GlobalHydra.instance().hydra = callers


def _first_paragraph(error: Exception) -> str:
    return " ".join(str(error).split("\n\n")[0].split())
