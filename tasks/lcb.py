"""LiveCodeBench code generation: lighteval's task. open-r1's scores come from the same prompt."""

from dataclasses import replace
from typing import Any

from lighteval.tasks.requests import Doc
from lighteval.tasks.tasks.lcb.main import TASKS_TABLE as RELEASES
from lighteval.tasks.tasks.lcb.main import prepare_prompt


def prompt_without_tests(line: dict[str, Any], task_name: str | None = None) -> Doc:
    """lighteval's own function inflates every test into the Doc: gigabytes, held for the whole run."""
    return Doc(task_name=task_name, query=prepare_prompt(line), choices=[""], gold_index=0)


TASKS_TABLE = [
    replace(task, prompt_function=prompt_without_tests) for task in RELEASES if task.name == "lcb:codegeneration"
]
