"""From settings and facts to a Plan."""

from collections.abc import Mapping

from evalrun.config.settings import Settings
from evalrun.planning.load import LengthPrior, TaskHistory, TaskLoad
from evalrun.planning.machine import GIB, Machine
from evalrun.planning.model import ModelFacts
from evalrun.planning.plan import Hours, Plan
from evalrun.planning.step_cost import StepCost


def make_plan(
    settings: Settings,
    model: ModelFacts,
    machine: Machine,
    loads: Mapping[str, TaskLoad] = {},
    history: Mapping[str, TaskHistory] = {},
    kept_samples: Mapping[str, int] = {},
) -> Plan:
    c, pins, tasks = model.config, settings.vllm, settings.tasks
    layers, hidden, heads = c["num_hidden_layers"], c["hidden_size"], c["num_attention_heads"]
    kv_width = c.get("num_key_value_heads", heads) * c.get("head_dim", hidden // heads)
    size = 4 if machine.is_cpu else 2
    params = layers * hidden * (2 * hidden + 2 * kv_width + 3 * c["intermediate_size"]) + 2 * hidden * c["vocab_size"]
    token_bytes = 2 * layers * kv_width * size
    wanted = max(
        (max(loads[name].prompt_tokens) if name in loads else task.profile.max_prompt_tokens)
        + settings.max_new_tokens(name)
        for name, task in tasks.items()
    )
    args = {"max_model_len": min(wanted, c["max_position_embeddings"]), "enable_prefix_caching": True}
    if machine.is_cpu:
        args |= {"dtype": "float32", "enforce_eager": True, "block_size": 16, "kv_cache_memory_bytes": GIB // 2}
    args = {"dtype": "bfloat16", "max_num_seqs": 32 if machine.is_cpu else 256, "tensor_parallel_size": 1} | args | pins
    utilization = pins.get("gpu_memory_utilization", 0.97)
    kv_bytes = args.get("kv_cache_memory_bytes", machine.total_bytes * utilization - params * size - 2 * GIB)
    block = args.get("block_size", 64)
    blocks = args.get("num_gpu_blocks_override", int(kv_bytes // (token_bytes * block)))
    bandwidth, flops = (machine.card.bandwidth_gb_s * 8e8, machine.card.tflops * 5e11) if machine.card else (1e10, 5e10)
    return Plan(
        engine_args={"gpu_memory_utilization": utilization} | args,
        vllm_args=args,
        max_model_len=args["max_model_len"],
        max_num_seqs=args["max_num_seqs"],
        block_tokens=block,
        kv_tokens=(blocks - 1) * block,
        replicas=1,
        gpus_per_replica=0 if machine.is_cpu else 1,
        samples={
            name: settings.samples if isinstance(settings.samples, int) else task.reference_samples
            for name, task in tasks.items()
        }
        | dict(kept_samples),
        hours=Hours(0.5, 1.0, 2.0),
        step_cost=StepCost(
            1e-3, 1e-5, params * size / bandwidth, 2 * params / flops, token_bytes / bandwidth, 4 * layers * hidden / flops
        ),
        priors={
            name: LengthPrior(t.profile.median_answer_tokens, t.profile.between_variance, t.profile.within_variance)
            for name, t in tasks.items()
        },
        length_binds=args["max_model_len"] < wanted,
        warnings=("This plan's time is not yet estimated.",),
    )
