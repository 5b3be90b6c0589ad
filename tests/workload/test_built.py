import json
import subprocess
import sys

import pytest

from evalrun.config.compose import load_settings
from evalrun.workload import benchmark
from evalrun.workload.benchmark import load_benchmark


@pytest.fixture
def builds(monkeypatch, tmp_path):
    """The names of the tasks that lighteval had to build."""
    monkeypatch.setattr("evalrun.workload.built.cache_folder", lambda name: tmp_path)
    names, build = [], benchmark._build
    monkeypatch.setattr(benchmark, "_build", lambda *a: names.append(a[1].name) or build(*a))
    return names


def aime(tmp_path, *overrides, answer="2"):
    rows = [{"id": number, "problem": f"What is {number} + 1?", "answer": answer} for number in (1, 2)]
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    settings = load_settings(["model=smollm2-135m", "task=aime24", f"data.aime24={tmp_path}/rows.jsonl", *overrides])
    return load_benchmark(settings, "aime24")


@pytest.mark.parametrize("task", ["demo_math", "demo_choice", "demo_code"])
def test_a_benchmark_is_built_once_and_comes_back_the_same(builds, task):
    settings = load_settings(["task=demo"])
    assert load_benchmark(settings, task) == load_benchmark(settings, task)
    assert builds == [task]


def test_only_what_changes_the_problems_builds_them_again(builds, tmp_path):
    assert len(aime(tmp_path, "limit=1").problems) == 1
    assert len(aime(tmp_path, "samples=3").problems) == 2
    assert len(builds) == 1
    assert aime(tmp_path, answer="3").problems[0].doc["choices"] == ["3"]
    assert aime(tmp_path, "model.system_prompt=Be brief.").problems[0].messages[0]["content"] == "Be brief."
    aime(tmp_path, "prompts=lighteval")
    aime(tmp_path, "chat_template=false")
    assert len(builds) == 5


@pytest.mark.parametrize("damage", [lambda text: text[:-9], lambda text: text.replace("2 + 1", "2 + 7")])
def test_a_damaged_copy_is_built_again(builds, tmp_path, damage):
    first = aime(tmp_path)
    [file] = tmp_path.glob("*.built")
    file.write_text(damage(file.read_text()))
    assert aime(tmp_path) == first
    assert len(builds) == 2


def test_a_later_process_does_without_lighteval():
    load_benchmark(load_settings(["task=demo"]), "demo_math")
    script = (
        "import sys; from evalrun.config.compose import load_settings; "
        "from evalrun.workload.benchmark import load_benchmark; "
        "assert load_benchmark(load_settings(['task=demo']), 'demo_math').problems; "
        "sys.exit('lighteval' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
