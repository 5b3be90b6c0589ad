"""LiveCodeBench's comparison rules. Each function returns what differs, or None for a match."""

import math
import reprlib
from decimal import Decimal

_SHOWN_CHARACTERS = 60


def compare_output(actual: str, expected: str, tolerance: float) -> str | None:
    """Lines are stripped, and match as text or as lists of equal numbers."""
    actual, expected = actual.strip(), expected.strip()
    if actual == expected:
        return None
    if not actual:
        return "printed nothing"
    if (count := actual.count("\n") + 1) != (expected_count := expected.count("\n") + 1):
        return f"printed {count} line{'s' * (count != 1)}, expected {expected_count}"
    for number, (line, expected_line) in enumerate(zip(actual.split("\n"), expected.split("\n"), strict=True), 1):
        if not _lines_match(line.strip(), expected_line.strip(), tolerance):
            return f"line {number} is {_show(line)}, expected {_show(expected_line)}"
    return None


def compare_value(actual: object, expected: object, tolerance: float) -> str | None:
    if actual == expected or (tolerance and _values_close(actual, expected, tolerance)):
        return None
    return f"returned {reprlib.repr(actual)}, expected {reprlib.repr(expected)}"


def _lines_match(line: str, expected: str, tolerance: float) -> bool:
    if line == expected:
        return True
    expected_words = expected.split()
    words = line.split(maxsplit=len(expected_words))
    if len(words) != len(expected_words):
        return False
    pairs = list(zip(words, expected_words, strict=True))
    if all(_equal_numbers(*pair) for pair in pairs):
        return True
    close = [bool(tolerance) and _words_close(*pair, tolerance) for pair in pairs]
    return any(close) and all(near or a == b or _equal_numbers(a, b) for near, (a, b) in zip(close, pairs, strict=True))


def _equal_numbers(word: str, expected: str) -> bool:
    try:
        return Decimal(word) == Decimal(expected)
    except ArithmeticError:
        return False


def _words_close(word: str, expected: str, tolerance: float) -> bool:
    """Whole numbers stay exact: 1000000007 is not nearly 1000000008."""
    try:
        return not expected.lstrip("+-").isdigit() and _values_close(float(word), float(expected), tolerance)
    except ValueError:
        return False


def _values_close(actual: object, expected: object, tolerance: float) -> bool:
    if isinstance(expected, float) and isinstance(actual, int | float):
        return abs(actual) < 1e308 and math.isclose(actual, expected, rel_tol=tolerance, abs_tol=tolerance)
    if isinstance(expected, list) and isinstance(actual, list) and len(actual) == len(expected):
        return all(_values_close(a, b, tolerance) for a, b in zip(actual, expected, strict=True))
    if isinstance(expected, dict) and isinstance(actual, dict) and actual.keys() == expected.keys():
        return all(_values_close(actual[key], expected[key], tolerance) for key in expected)
    return actual == expected


def _show(line: str) -> str:
    line = line.strip()
    return repr(line[:_SHOWN_CHARACTERS]) + "..." * (len(line) > _SHOWN_CHARACTERS)
