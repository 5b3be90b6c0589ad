"""GPQA Diamond: lighteval's task, and the prompt behind open-r1's scores.

Both draw the right option's place from the global `random`, which evalrun seeds as lighteval does.
"""

from dataclasses import replace
from typing import Any

from lighteval.tasks.requests import Doc
from lighteval.tasks.tasks.gpqa import gpqa_diamond_instruct, gpqa_instruct_prompt


def open_r1_prompt(line: dict[str, Any], task_name: str | None = None) -> Doc:
    """lighteval 0.13 strips the question and the options, and drops the blank line after the instruction."""
    doc = gpqa_instruct_prompt(line, task_name)
    options = [line[f"Incorrect Answer {number}"] for number in (1, 2, 3)]
    options.insert(doc.gold_index, line["Correct Answer"])
    lettered = "\n".join(f"{letter}) {option}" for letter, option in zip(doc.choices, options, strict=True))
    return replace(doc, query=f"{doc.instruction}\n\n{line['Question']}\n\n{lettered}", instruction=None)


TASKS_TABLE = [
    gpqa_diamond_instruct,
    replace(gpqa_diamond_instruct, name="gpqa:diamond:open-r1", prompt_function=open_r1_prompt),
]
