"""Checks of `vllm.NAME` settings."""

from collections.abc import Mapping

from evalrun.errors import BadInput


def check_vllm_arguments(pins: Mapping[str, object]) -> None:
    if "model" in pins:
        raise BadInput("vllm.model is evalrun's to set. Use model=.")
