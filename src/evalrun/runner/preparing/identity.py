"""What makes two commands the same run: everything that changes answers, and nothing else.

The keys are setting names, so that a refusal can name the setting. Unset values are left out, so that a setting added
later does not rename existing runs.
"""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from evalrun.config.settings import Settings
from evalrun.errors import BadInput
from evalrun.hub.models import is_local
from evalrun.planning.plan import Plan
from evalrun.store.folder import RunFolder
from evalrun.workload.problem import Benchmark

Identity = Mapping[str, Any]

_PINS_THAT_CHANGE_ANSWERS = (
    "quantization",
    "quantization_config",
    "kv_cache_dtype",
    "mamba_cache_dtype",
    "mamba_ssm_cache_dtype",
    "hf_overrides",
    "disable_sliding_window",
)
_RESOLVED_KEY = re.compile(r"model\.revision|data\..*|vllm\.dtype|vllm\.max_model_len")
_RESOLVED_HINTS = {
    "model.revision": "the weights or their files have changed",
    "data": "the rows have changed",
    "vllm.dtype": "pin the run's with vllm.dtype=",
}


def requested_identity(settings: Settings) -> Identity:
    """The part that the settings alone decide."""
    model = settings.require_model()
    identity: dict[str, Any] = {
        "model": "a local folder" if is_local(model) else model.id.lower(),
        "model.system_prompt": model.system_prompt,
        "task": sorted(settings.tasks),
        "prompts": settings.prompts,
        "chat_template": None if settings.chat_template else False,
    }
    for name, task in settings.tasks.items():
        fields = task.model_dump(mode="json", include={"definition", "subset", "since", "until", "max_new_tokens"})
        identity |= {f"tasks.{name}.{field}": value for field, value in fields.items()}
    identity |= {f"sampling.{field}": value for field, value in settings.sampling.model_dump().items()}
    identity |= {f"vllm.{pin}": settings.vllm.get(pin) for pin in _PINS_THAT_CHANGE_ANSWERS}
    if settings.vllm.get("load_format") == "dummy":
        identity["vllm.load_format"] = "dummy"
    return {key: value for key, value in identity.items() if value not in (None, "auto")}


def full_identity(
    settings: Settings, model_revision: str, benchmarks: Sequence[Benchmark], plan: Plan, earlier: RunFolder | None
) -> Identity:
    identity = {
        **requested_identity(settings),
        "model.revision": model_revision,
        "vllm.dtype": plan.engine_args["dtype"],
    }
    identity |= {f"data.{benchmark.settings.name}": benchmark.revision for benchmark in benchmarks}
    # The model's own limit follows from the model.
    binds = plan.length_binds and plan.user_pins.max_model_len
    # Whether a length binds depends on the problems within `limit`, and changing that must not make another run.
    if (
        earlier
        and (start := earlier.latest_start())
        and start.plan["engine_args"]["max_model_len"] == plan.max_model_len
    ):
        binds = "vllm.max_model_len" in earlier.manifest.identity
    if binds:
        identity["vllm.max_model_len"] = plan.max_model_len
    return identity


def model_dir(settings: Settings) -> Path:
    return settings.output_dir / re.sub(r"[^\w.+=-]+|^\.+", "_", settings.require_model().name)


def run_path(settings: Settings, identity: Identity) -> Path:
    digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:8]
    return settings.run_dir or model_dir(settings) / f"{'+'.join(sorted(settings.tasks))[:200]}-{digest}"


def find_earlier(settings: Settings) -> RunFolder | None:
    """The newest run of these settings, before anything is loaded: it says which hub revisions to load."""
    requested = requested_identity(settings)
    if settings.run_dir is None:
        runs = RunFolder.all_in(model_dir(settings))
        return next((run for run in runs if _requested_part(run.manifest.identity) == requested), None)
    if not RunFolder.exists(settings.run_dir):
        return None
    run = RunFolder.open(settings.run_dir)
    _require_equal(run, _requested_part(run.manifest.identity), requested)
    return run


def require_same(run: RunFolder, identity: Identity) -> None:
    _require_equal(run, run.manifest.identity, identity)


def _requested_part(identity: Identity) -> Identity:
    return {key: value for key, value in identity.items() if not _RESOLVED_KEY.fullmatch(key)}


def _require_equal(run: RunFolder, stored: Identity, new: Identity) -> None:
    changes = []
    for key in sorted(stored.keys() | new.keys()):
        if stored.get(key) != new.get(key) and not (key.startswith("tasks.") and stored["task"] != new["task"]):
            hint = _RESOLVED_HINTS.get(key) or _RESOLVED_HINTS.get(key.partition(".")[0])
            change = f"{key} is {new.get(key, 'unset')}, and was {stored.get(key, 'unset')}"
            changes.append(f"{change} ({hint})" if hint else change)
    if changes:
        raise BadInput(
            f"The answers in {run.path} were made under other settings: {'; '.join(changes)}. "
            "Change that back, or choose another run_dir."
        )
