"""Run as a program: builds vLLM's own config from each plan on standard input, and prints what vLLM made of it."""

import dataclasses
import json
import sys

from vllm import EngineArgs
from vllm.usage.usage_lib import UsageContext


def resolve(arguments):
    config = EngineArgs(**arguments, skip_tokenizer_init=True).create_engine_config(UsageContext.LLM_CLASS)
    model, parallel = config.model_config, config.parallel_config
    kv_values = model.get_num_kv_heads(parallel) * model.get_head_size() * (1 if model.use_mla else 2)
    return {
        "dtype": str(model.dtype).removeprefix("torch."),
        "max_model_len": model.max_model_len,
        "max_num_seqs": config.scheduler_config.max_num_seqs,
        "kv_bytes_per_token": kv_values * model.get_num_layers(parallel) * model.dtype.itemsize,
    }


if __name__ == "__main__":
    resolved = {name: resolve(arguments) for name, arguments in json.load(sys.stdin).items()}
    print(json.dumps({"fields": [field.name for field in dataclasses.fields(EngineArgs)], "plans": resolved}))
