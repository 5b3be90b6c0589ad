"""Restates an answer that is plain to a reader, but that lighteval's patterns misread. The gold is never consulted.

lighteval ranks phrases above position, so an early "final answer ... is 3" beats the box that the text ends with.
"""

import re

# A closing line is short, and patterns that scan from every line start are slow on a long text.
_ENDING_CHARACTERS = 1000
_LABEL = r"^[ \t*#_>-]*+(?:final +)?answer[ *_]*+:[\s*_]*+"
_LABELLED_ENDING = re.compile(rf"{_LABEL}(?P<answer>[^\n]+)\Z", re.IGNORECASE | re.MULTILINE)
_DELIMITED = re.compile(r"\$\$?([^$]+)\$\$?|\\\(((?:(?!\\\)).)+)\\\)|\\\[((?:(?!\\\]).)+)\\\]")
_DELIMITER = re.compile(r"(?<!\\)(?:\$|\\[(\[])")
_COMMANDS = re.compile(r"\\(?:text\w*|mbox|begin|end)\{[^{}]*\}|\\[a-zA-Z]+")
_WORD = re.compile(r"[a-zA-Z]{2,}")
_CORRECTION = re.compile(r"final answer is:?\s*(?:-?\d|\$|\\[(\[])", re.IGNORECASE)

_BOX = re.compile(r"\\(?:boxed|fbox)\s*\{")
_BRACES = re.compile(r"\\.|[{}]", re.DOTALL)
_BETWEEN_PARTS = re.compile(r"(?:[\s$,;*{}&]|\\[()\[\], ;\\]|\\(?:q?quad|text)|and|or|[a-zA-Z](?:_\d)? ?=)*+")
_JOINS_PARTS = re.compile(r"(?<!\\)[,;]|and|or|quad")
_ORDINAL = re.compile(r"(?<=\d)\^\{?\\(?:text|mathrm)\{ ?(?:st|nd|rd|th)\}\}?")
# AIME's solutions write \textbf{(025)}.
_DRESSED_INTEGER = re.compile(r"(?:\\(?:textbf|text|mathbf|mathrm)|\\[ ,;]|[\s({])*+(\d+)(?:\\[ ,;]|[\s)}])*+")

_AROUND_LETTER = r"(?:\\(?:boxed|text|textbf|mathbf|mathrm)\s*\{|\\[(\[]|[\s*_$(\[{`'\"]){0,40}+"
_STATEMENT = r"(?i:answer|correct (?:option|choice))[ *_]*+(?:(?i:is|would be)\b[ *_]*+:?|:)"
# As in `Answer: A photon is emitted`.
_ARTICLE = r"A (?!(?:is|as|since|because)\b)[a-z]"


def restate_math(text: str) -> str:
    """The last stated answer, alone in a box. A text that states none is left to lighteval."""
    text = _label_tags(text)
    parts, end = _last_boxes(text)
    rest = text[end:]
    labelled = _labelled_answer(rest[-_ENDING_CHARACTERS:].rstrip("*_. \t\r\n"))
    # After a box, `Answer: correct` is a remark.
    if labelled and not (parts and labelled.isalpha()):
        parts = [labelled]
    elif not parts or _CORRECTION.search(rest):
        return rest
    boxed = [f"\\boxed{{{_undress(part)}}}" for part in parts]
    return f"\\[{', '.join(dict.fromkeys(boxed))}\\]"


def restate_choice(text: str, letters: str) -> str | None:
    """None if the text names no option. lighteval would take the last letter of `DNA`."""
    text = _label_tags(text)
    # Not the start of a word, of `D-glucose` or of a formula such as `C_2H_4`.
    letter = rf"([{letters}])(?![^\W_]|['\u2019-]\w|\}}?(?:\^|_[\d{{]))"
    stated = rf"{_STATEMENT}{_AROUND_LETTER}(?:(?i:option|choice){_AROUND_LETTER})?(?!{_ARTICLE}){letter}"
    boxed = rf"\\boxed\s*\{{{_AROUND_LETTER}{letter}"
    if statements := re.findall(f"{stated}|{boxed}", text):
        return f"Answer: {''.join(statements[-1])}"
    # Without the capitals inside words, the last resort of lighteval's patterns is a letter that stands alone.
    alone = re.sub(r"\w{2,}", lambda word: word[0].lower(), text)
    return alone if re.search(letter, alone) else None


def _label_tags(text: str) -> str:
    return text.replace("<answer>", "\nAnswer: ").replace("</answer>", "\n")


def _last_boxes(text: str) -> tuple[list[str], int]:
    """What the last box holds, after any that are listed with it by `and` or commas, and where it ends."""
    parts: list[str] = []
    end = 0
    for opening in _BOX.finditer(text):
        if opening.start() < end or (closing := _closing_brace(text, opening.end())) is None:
            continue
        if content := text[opening.end() : closing].strip():
            between = text[end : opening.start()]
            listed = _BETWEEN_PARTS.fullmatch(between) and _JOINS_PARTS.search(between)
            parts, end = [*parts, content] if listed else [content], closing + 1
    return parts, end


def _closing_brace(text: str, start: int) -> int | None:
    depth = 1
    for mark in _BRACES.finditer(text, start, start + _ENDING_CHARACTERS):
        depth += {"{": 1, "}": -1}.get(mark[0], 0)
        if depth == 0:
            return mark.start()
    return None


def _labelled_answer(ending: str) -> str | None:
    """An expression or one word on a closing `ANSWER:` line, as lighteval's MATH-500 prompt asks for."""
    if not (line := _LABELLED_ENDING.search(ending)):
        return None
    answer = line["answer"]
    if delimited := _DELIMITED.fullmatch(answer):
        return "".join(delimited.groups(""))
    plain = _COMMANDS.sub("", answer)
    bare = answer.isascii() and not _DELIMITER.search(answer) and (not _WORD.search(plain) or plain.isalpha())
    return answer if bare else None


def _undress(answer: str) -> str:
    answer = _ORDINAL.sub("", answer)
    integer = _DRESSED_INTEGER.fullmatch(answer)
    return (integer[1].lstrip("0") or "0") if integer and not answer.startswith("{") else answer
