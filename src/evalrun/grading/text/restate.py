"""Restates an answer that is plain to a reader, but that lighteval's patterns misread. The gold is never consulted."""

import re

_LABEL = r"^[\s*#_>-]*(?:final\s+)?answer[\s*_]*[:：][\s*_]*"  # noqa: RUF001
_LABELLED_ENDING = re.compile(rf"{_LABEL}(?P<answer>[^\n]+?)[\s*_.]*\Z", re.IGNORECASE | re.MULTILINE)
_DELIMITED = re.compile(r"(?<!\\)\$|\\\(|(?<!\\)\\\[")
_COMMANDS = re.compile(r"\\(?:text\w*|mbox|begin|end)\{[^{}]*\}|\\[a-zA-Z]+")
_WORD = re.compile(r"[a-zA-Z]{2,}")
_DRESSING = r"(?:\\(?:text|textbf|mathbf|mathrm)\s*\{|\\[ ,;]|[\s(){}])*"
_DRESSED_INTEGER = re.compile(rf"\\boxed\{{(?P<before>{_DRESSING})(?P<digits>\d+)(?P<after>[\s)]*\}}(?:[\s)]*\}})*)")
# A closing line is short, and patterns that scan from every line start are slow on a long text.
_ENDING_CHARACTERS = 2000

_AROUND_LETTER = r"(?:\\(?:boxed|text|textbf|mathbf|mathrm)\s*\{|\\[(\[]|[\s*_$(\[{`'\"])*+"
_STATEMENT = r"(?i:answer|correct (?:option|choice))[\s*_]*(?:(?i:is|would be)\b[\s*_]*:?|[:：])"  # noqa: RUF001


def restate_math(text: str) -> str:
    text = _DRESSED_INTEGER.sub(_undress, text)
    ending = _LABELLED_ENDING.search(text[-_ENDING_CHARACTERS:])
    if ending and "\\boxed" not in text and _is_bare_math(ending["answer"]):
        return f"$\\boxed{{{ending['answer']}}}$"
    return text


def restate_choice(text: str, letters: str) -> str | None:
    """None if the text names no option. lighteval would take the last letter of `DNA`."""
    letter = rf"([{letters}])(?![\w'’-])"  # noqa: RUF001
    # `Answer: A photon is emitted` starts a sentence.
    stated = rf"{_STATEMENT}{_AROUND_LETTER}(?:(?i:option|choice){_AROUND_LETTER})?(?!A (?!is|because)[a-z]){letter}"
    boxed = rf"\\boxed\s*\{{{_AROUND_LETTER}{letter}"
    if statements := re.findall(f"{stated}|{boxed}", text):
        return f"Answer: {''.join(statements[-1])}"
    return text if re.search(rf"(?<!\w){letter}", text) else None


def _undress(match: re.Match[str]) -> str:
    """AIME's solutions write `\\boxed{\\textbf{(025)}}`."""
    extra_braces = match["after"].count("}") - match["before"].count("{") - 1
    return match[0] if extra_braces < 0 else f"\\boxed{{{match['digits'].lstrip('0') or 0}}}" + "}" * extra_braces


def _is_bare_math(answer: str) -> bool:
    """An expression or one word with no delimiters, as MATH-500's prompt asks for. A sentence is left to lighteval."""
    plain = _COMMANDS.sub("", answer)
    return not _DELIMITED.search(answer) and (not _WORD.search(plain) or plain.isalpha())
