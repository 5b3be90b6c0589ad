"""vLLM itself checks the plans. Its CPU platform stands in for CUDA, so the configs go without their quantisation."""

import json
import os
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

from evalrun.config.presets import Presets
from evalrun.discovery.vllm_arguments import _engine_fields
from evalrun.engines.cpu import SWITCH
from evalrun.planning.release import NEWEST_KNOWN
from tests.planning.support import SMALL, plan_of

ARCHITECTURES = {"llama": "LlamaForCausalLM", "qwen2": "Qwen2ForCausalLM", "deepseek_v3": "DeepseekV3ForCausalLM"}
LINES = [
    *(f"model={name} task=lcb hardware=h200 hardware.gpus=8" for name in Presets().names("model")),
    f"{SMALL} vllm.tensor_parallel_size=4",
    f"{SMALL} vllm.pipeline_parallel_size=2 plan.vllm_version=0.19.0",
    "model=r1-distill-1.5b task=aime24 hardware=t4 vllm.enable_chunked_prefill=false",
    "model=smollm2-135m task=demo",
]


@pytest.fixture(scope="module")
def plans():
    return {line: plan_of(line) for line in LINES}


@pytest.fixture(scope="module")
def answer(plans, tmp_path_factory):
    arguments = {}
    for line, plan in plans.items():
        config = {key: value for key, value in plan.fleet.replica.model.config.items() if key != "quantization_config"}
        folder = tmp_path_factory.mktemp("model")
        (folder / "config.json").write_text(
            json.dumps(config | {"architectures": [ARCHITECTURES[config["model_type"]]]})
        )
        arguments[line] = plan.vllm_args | {"model": str(folder)}
    done = subprocess.run(
        [sys.executable, Path(__file__).with_name("vllm_contract.py")],
        input=json.dumps(arguments),
        env=os.environ | {SWITCH: "1", "HF_HUB_OFFLINE": "1", "VLLM_HOST_IP": "127.0.0.1", "VLLM_NO_USAGE_STATS": "1"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return json.loads(done.stdout.splitlines()[-1])


@pytest.mark.engine
@pytest.mark.parametrize("line", LINES)
def test_vllm_accepts_the_plan_and_agrees_on_the_cache(plans, answer, line):
    plan = plans[line]
    assert answer["plans"][line] == {
        "dtype": plan.engine_args["dtype"],
        "max_model_len": plan.max_model_len,
        "max_num_seqs": plan.max_num_seqs,
        "kv_bytes_per_token": plan.memory.kv_bytes_per_token,
    }


@pytest.mark.engine
def test_arguments_read_from_the_source_are_the_real_ones(answer):
    assert list(_engine_fields()) == answer["fields"]


def test_the_planner_knows_the_installed_release():
    assert version("vllm") == NEWEST_KNOWN
