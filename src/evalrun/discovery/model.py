"""A model's facts, from its files or its preset."""

import json
from pathlib import Path

from evalrun.config.model import ModelSettings
from evalrun.planning.model import ModelFacts


def read_model(model: ModelSettings, folder: Path | None) -> ModelFacts:
    return ModelFacts(model.name, json.loads((folder / "config.json").read_text()) if folder else model.shape or {})
