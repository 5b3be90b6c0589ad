"""LiveCodeBench problems on which a correct program can fail: https://github.com/LiveCodeBench/LiveCodeBench/blob/main/ERRATA.md

They are flagged and still scored, since the published scores include them.
"""

import re
from collections.abc import Mapping

from evalrun.workload.problem import Problem

_SEVERAL_OUTPUTS = """
    abc311_c abc326_d abc327_b abc333_e abc343_a abc343_e abc362_c arc185_c
    find-words-containing-character find-the-peaks generate-binary-strings-without-adjacent-zeros
"""
_INTERACTIVE = "abc337_e abc355_e"
_WRONG_TESTS = "abc350_c arc189_a apply-operations-to-make-string-empty most-frequent-ids"

ERRATA: Mapping[str, str] = {
    **dict.fromkeys(_SEVERAL_OUTPUTS.split(), "several valid outputs"),
    **dict.fromkeys(_INTERACTIVE.split(), "interactive"),
    **dict.fromkeys(_WRONG_TESTS.split(), "wrong tests"),
}
"""The kind of fault, by AtCoder's id or LeetCode's title. A LeetCode problem's id is a number: use `erratum`."""


def erratum(problem: Problem) -> str | None:
    title = re.sub(r"\s+", "-", problem.tags.get("question_title", "").strip().lower())
    return ERRATA.get(problem.id) or ERRATA.get(title)
