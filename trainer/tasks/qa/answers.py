"""A question's answers, in the forms that files give them, and their places in the context."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from trainer.data import labels, names, printed
from trainer.data.table import BadRow
from trainer.tasks.qa.context import Context
from trainer.text.cleaning import clean

_START_KEYS = ("answer_start", "start")
_NO_ANSWER = re.compile(r"[<\[]?(no.?answer|unanswerable|cannot.?answer)[>\].]?", re.IGNORECASE)


class Answer(NamedTuple):
    text: str  # cleaned
    start: int | None  # in the original context, if the file says


class Found(NamedTuple):
    """An answer's place in the cleaned context."""

    start: int
    end: int
    doubt: str | None = None  # MOVED or GUESSED


MOVED, GUESSED = "moved", "guessed"


def parse(cell: Any, starts: Any, context: str) -> list[Answer]:
    """The answers in a cell: a text, an object of `text` and `answer_start`, or lists of either.

    `starts` is the cell of the offsets, where those have a column of their own.
    """
    if isinstance(cell, str) and (cell.strip() == "[]" or cell.strip() not in context):
        cell = printed.unpacked(cell)  # An answer such as "[1]" stays text.
    if isinstance(cell, dict):
        if "text" not in cell:
            raise BadRow(f'its answer {cell!r:.60} has no "text"')
        starts = next((cell[key] for key in _START_KEYS if key in cell), starts)
        if places := cell.get("char_spans"):  # MRQA's [[first, last], …]
            starts = _as_list(places)[0]
        cell = cell["text"]
    texts, starts = _as_list(cell), _as_list(printed.unpacked(starts))
    found = []
    for at, text in enumerate(texts):
        start = starts[at] if at < len(starts) else None
        if isinstance(text, dict):
            found += parse(text, start, context)
        elif not (names.is_blank(text) or _says_none(str(text).strip(), context)):
            found.append(_answer(text if isinstance(text, str) else labels.tidy(text), start))
    return found


def locate(answer: Answer, context: Context) -> Found | None:
    """Where the answer's offset says, if its text is there; or else where the text is nearest."""
    text, cleaned = answer.text, context.cleaned
    for doubt, start in _readings(answer.start, context):
        if cleaned.startswith(text, start):
            return Found(start, start + len(text), doubt)
    words = r"\s+".join(map(re.escape, text.split()))
    # With no offset to go by, "one" is sooner the word than the end of "stone".
    whole = [rf"(?<!\w){words}(?!\w)"] if answer.start is None else []
    for pattern in (*whole, words, f"(?i){words}"):
        if spans := [match.span() for match in re.finditer(pattern, cleaned)]:
            if answer.start is None:
                return Found(*spans[0], GUESSED if len(spans) > 1 else None)
            near = context.to_cleaned(answer.start)
            return Found(*min(spans, key=lambda span: abs(span[0] - near)), MOVED)
    return None


def _readings(start: int | None, context: Context) -> Iterator[tuple[str | None, int]]:
    """An offset in characters; then in UTF-16 units, as JavaScript counts, and in bytes."""
    if start is None or start < 0:
        return
    yield None, context.to_cleaned(start)
    for encoding, width in (("utf-16-le", 2), ("utf-8", 1)):
        before = context.original.encode(encoding, "replace")[: width * start]
        yield MOVED, context.to_cleaned(len(before.decode(encoding, "ignore")))


def _says_none(text: str, context: str) -> bool:
    """Whether it marks a question as unanswered. QuAC ends each context with its mark."""
    return text == "CANNOTANSWER" or (bool(_NO_ANSWER.fullmatch(text)) and text not in context)


def _answer(text: str, start: Any) -> Answer:
    if names.is_blank(start):
        return Answer(clean(text), None)
    with suppress(TypeError, ValueError, OverflowError):
        if (offset := float(start)).is_integer():
            return Answer(clean(text), int(offset) + len(text) - len(text.lstrip()))
    raise BadRow(f"its answer's offset is {start!r:.40}, not a whole number")


def _as_list(cell: Any) -> list[Any]:
    return cell if isinstance(cell, list) else [cell]
