"""A row's text in pieces, so that the template can highlight spans and still escape all of it."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from trainer.tasks.scorer import Characters

_MOST_CHARACTERS = 600
_CONTEXT = 120  # characters on each side of a span, in a text that is longer than that


class Piece(NamedTuple):
    text: str
    expected: bool = False
    predicted: bool = False


def pieces(
    text: str, expected: Sequence[Characters] = (), predicted: Sequence[Characters] = ()
) -> list[Piece]:
    """The text, cut at both ends of every span. A long one keeps only what is near those ends."""
    if not expected and not predicted:
        return [Piece(text[:_MOST_CHARACTERS] + "…" * (len(text) > _MOST_CHARACTERS))]
    cuts = sorted({0, len(text), *itertools.chain(*expected, *predicted)})
    found = []
    for start, end in itertools.pairwise(cuts):
        inside = [any(a <= start < b for a, b in spans) for spans in (expected, predicted)]
        before, after = (_CONTEXT * (kept or any(inside)) for kept in (start > 0, end < len(text)))
        part = text[start:end]
        if len(text) > _MOST_CHARACTERS and len(part) > before + after + 1:
            part = f"{part[:before]}…{part[len(part) - after :]}"
        found.append(Piece(part, *inside))
    return found
