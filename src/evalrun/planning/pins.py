"""The `vllm.*` settings that the planner has to work around, validated. The others pass through."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field, ValidationError

from evalrun.config.section import Section
from evalrun.config.validate import not_valid
from evalrun.errors import BadInput

Dtype = Literal["float16", "bfloat16", "float32"]
UNQUANTISED_CACHES = ("auto", "float16", "bfloat16", "float32")
_DTYPE_NAMES = {"auto": None, "half": "float16", "float": "float32"}
Whole = Annotated[int, Field(ge=1, le=1 << 48)]
Degree = Annotated[Whole, Field(le=4096)]


class Pins(Section):
    model_config = ConfigDict(extra="allow")

    gpu_memory_utilization: Annotated[float, Field(gt=0, le=1)] | None = None
    kv_cache_memory_bytes: Whole | None = None
    num_gpu_blocks_override: Whole | None = None
    enable_extensible_kv_cache: bool | None = None
    block_size: Whole | None = None
    max_model_len: Whole | None = None
    max_num_seqs: Whole | None = None
    max_num_batched_tokens: Whole | None = None
    enable_chunked_prefill: bool | None = None
    enable_prefix_caching: bool | None = None
    tensor_parallel_size: Degree | None = None
    pipeline_parallel_size: Degree | None = None
    data_parallel_size: Degree | None = None
    enable_expert_parallel: bool | None = None
    dtype: Annotated[Dtype | None, BeforeValidator(lambda name: _DTYPE_NAMES.get(str(name), name))] = None
    kv_cache_dtype: str | None = None
    quantization: str | None = None
    enforce_eager: bool | None = None
    max_cudagraph_capture_size: Whole | None = None
    cpu_offload_gb: Annotated[float, Field(ge=0)] | None = None
    language_model_only: bool | None = None
    disable_hybrid_kv_cache_manager: bool | None = None
    max_logprobs: Annotated[int, Field(ge=-1)] | None = None
    hf_overrides: dict[str, Any] | None = None

    @property
    def fix_the_cache(self) -> bool:
        """Whether its size is given, in bytes or in blocks."""
        return bool(self.kv_cache_memory_bytes or self.num_gpu_blocks_override)

    @property
    def arguments(self) -> dict[str, Any]:
        """All that is pinned. A null pins nothing."""
        return {name: value for name, value in self.model_dump(mode="json").items() if value is not None}


def read_pins(settings: Mapping[str, Any]) -> Pins:
    try:
        return Pins.model_validate(settings)
    except ValidationError as error:
        first = error.errors()[0]
        raise BadInput(not_valid(f"vllm.{first['loc'][0]}", first)) from error
