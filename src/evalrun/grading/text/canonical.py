"""One spelling for equal answers, for majority votes."""

from collections.abc import Sequence
from typing import Any

import sympy  # type: ignore[import-untyped, unused-ignore]
from lighteval.utils.timeout import timeout

_LONGEST = 200


def canonical(readings: Sequence[Any]) -> str | None:
    """`readings` is what lighteval extracts from one text: the parsed value if there is one, then its source."""
    for reading in readings:
        try:
            return str(timeout(1)(_spell)(reading))[:_LONGEST]
        except Exception:
            # sympy raises all sorts on what a model can write. The source text will do.
            continue
    return None


def _spell(value: Any) -> str:
    if isinstance(value, str):
        return "".join(value.split())
    if isinstance(value, sympy.Eq) and value.lhs.is_Symbol and not value.rhs.free_symbols:
        value = value.rhs
    exact = value.xreplace({number: sympy.Rational(str(number)) for number in value.atoms(sympy.Float)})
    return str(exact.doit())
