"""A context as the user wrote it and as the tokenizer reads it, and offsets between the two."""

from __future__ import annotations

import bisect
from functools import cached_property

import regex

from trainer.text.cleaning import clean, composed

_GRAPHEME = regex.compile(r"\X")


class Context:
    """Cleaning trims the text and composes its accents, which both move offsets."""

    def __init__(self, original: str) -> None:
        self.original, self.cleaned = original, clean(original)

    def to_cleaned(self, offset: int) -> int:
        original, cleaned = self._edges
        return cleaned[max(0, bisect.bisect_right(original, offset) - 1)]

    def to_original(self, start: int, end: int) -> tuple[int, int]:
        """The shortest span of the original text that has this span of the cleaned one."""
        original, cleaned = self._edges
        first, last = bisect.bisect_right(cleaned, start) - 1, bisect.bisect_left(cleaned, end)
        return original[first], original[last]

    @cached_property
    def _edges(self) -> tuple[range, range] | tuple[list[int], list[int]]:
        """The offsets at which both texts can be cut alike: in the original, and in the cleaned."""
        text, first = self.original.strip(), len(self.original) - len(self.original.lstrip())
        if text == self.cleaned:
            return range(first, first + len(text) + 1), range(len(text) + 1)
        original, cleaned = [first], [0]
        for grapheme in _GRAPHEME.findall(text):  # Nothing composes across two of them.
            after = composed(grapheme)
            sizes = [(1, 1)] * len(after) if after == grapheme else [(len(grapheme), len(after))]
            for before_size, after_size in sizes:
                original.append(original[-1] + before_size)
                cleaned.append(cleaned[-1] + after_size)
        return original, cleaned
