"""AIME 2024: lighteval's task, and the prompt behind open-r1's scores."""

from dataclasses import replace
from typing import Any

from lighteval.tasks.requests import Doc
from lighteval.tasks.tasks.aime import MATH_PROMPT_TEMPLATE, aime24


def open_r1_prompt(line: dict[str, Any], task_name: str | None = None) -> Doc:
    """lighteval 0.13 has a newline at either end of the same words."""
    query = MATH_PROMPT_TEMPLATE.strip().format(prompt=line["problem"])
    return Doc(task_name=task_name, query=query, choices=[line["answer"]], gold_index=0)


TASKS_TABLE = [aime24, replace(aime24, name="aime24:open-r1", prompt_function=open_r1_prompt)]
