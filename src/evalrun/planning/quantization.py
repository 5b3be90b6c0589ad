"""How a model's linear layers are stored. Embeddings, norms and routers keep the model's dtype."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from evalrun.planning.model_config import whole


@dataclass(frozen=True)
class Quantization:
    method: str
    bits: float | None
    """For each weight, with its share of scales and zero points. None if the method is unknown."""
    group: int = 1
    """Weights that share a scale, and so cannot be split between GPUs."""
    eight_bit_products: bool = False
    """Activations are quantised too, so cards with 8-bit units multiply faster."""
    covers_attention: bool = True
    covers_dense_mlp: bool = True
    least_capability: float = 7.5


def read_quantization(config: Mapping[str, Any]) -> Quantization | None:
    # The places where vLLM looks, in its order (model_loader/weight_utils.py).
    text = config.get("text_config")
    nested = text.get("quantization_config") if isinstance(text, Mapping) else None
    settings = config.get("quantization_config") or nested or config.get("compression_config")
    if not isinstance(settings, Mapping):
        return None
    method = str(settings.get("quant_method") or settings.get("quant_algo") or "unnamed").lower()
    if method == "compressed-tensors":
        return _compressed_tensors(settings)
    if method in ("awq", "gptq", "auto-round"):
        bits, group = whole(settings.get("bits", settings.get("w_bit")), 4), whole(settings.get("group_size"), 0)
        return Quantization(method, bits + ((16 + bits) / group if group else 0), max(group, 1))
    if method == "bitsandbytes":
        return Quantization(method, 8 if settings.get("load_in_8bit") else 4.5)
    if method.startswith("modelopt"):
        method = str(settings.get("quant_algo", method)).lower()
    if method == "fp8" and isinstance(block := settings.get("weight_block_size"), list) and block:
        return Quantization(method, 8, whole(block[0], 128), eight_bit_products=True)
    return by_name(method)


def by_name(method: str) -> Quantization:
    """A format that needs no further settings, such as one that `vllm.quantization` applies while loading."""
    if method == "mxfp4":
        return Quantization(method, 4 + 8 / 32, covers_attention=False, covers_dense_mlp=False, least_capability=8.0)
    if method == "experts_int8":
        return Quantization(method, 8, covers_attention=False, covers_dense_mlp=False, least_capability=8.0)
    if "fp8" in method:
        return Quantization(method, 8, eight_bit_products=True)
    if method in ("nvfp4", "bitsandbytes"):
        return Quantization(method, 4.5)
    return Quantization(method, None)


def _compressed_tensors(settings: Mapping[str, Any]) -> Quantization:
    groups = settings.get("config_groups")
    schemes = [
        scheme
        for scheme in (groups.values() if isinstance(groups, Mapping) else ())
        if isinstance(scheme, Mapping) and isinstance(scheme.get("weights"), Mapping)
    ]
    if not schemes:
        return Quantization("compressed-tensors", None)
    # With several schemes, the widest errs on the safe side.
    scheme = max(schemes, key=lambda scheme: whole(scheme["weights"].get("num_bits"), 8))
    weights, inputs = scheme["weights"], scheme.get("input_activations")
    bits, group = whole(weights.get("num_bits"), 8), whole(weights.get("group_size"), 0)
    input_bits = whole(inputs.get("num_bits"), 8) if isinstance(inputs, Mapping) else 16
    is_float = weights.get("type") == "float"
    scale_bits = 8 if is_float and bits == 4 else 16
    ignored = settings.get("ignore")
    return Quantization(
        method=f"{'fp' if is_float else 'int'}{bits} w{bits}a{input_bits}",
        bits=bits + (scale_bits / group if group else 0),
        group=max(group, 1),
        eight_bit_products=input_bits <= 8,
        covers_attention=not any(
            re.search(r"self_attn(\.?\.\*)?$|self_attn\.q_proj", str(name)) and "vision" not in str(name)
            for name in (ignored if isinstance(ignored, list) else ())
        ),
    )
