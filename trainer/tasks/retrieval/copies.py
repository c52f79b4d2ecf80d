"""Whether a passage is a near-copy of an answer: an edit of it, a part of it, or it and more."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable

from trainer.data import hashes
from trainer.data.overlaps import CONTAINED

_WIDTH = 8  # bytes of a shingle
_BOILERPLATE = 10, 0.01  # A shingle in more answers than both this number and this share is none.
_MARKS = re.compile(r"\W+")
Shingles = frozenset[bytes]


class Copies:
    """Texts that follow a template are compared by the rest. `answers` is a sample of them."""

    def __init__(self, answers: list[str]) -> None:
        holders = Counter(shingle for text in answers for shingle in _shingles(text))
        most = max(_BOILERPLATE[0], _BOILERPLATE[1] * len(answers))
        self._boilerplate = {shingle for shingle, number in holders.items() if number > most}

    def telling(self, text: str) -> Shingles:
        every = _shingles(text)
        return every - self._boilerplate or every

    def is_copy(self, text: str, answers: Iterable[Shingles]) -> bool:
        own = self.telling(text)
        return any(len(own & its) >= CONTAINED * min(len(own), len(its)) for its in answers)


def _shingles(text: str) -> Shingles:
    data = _MARKS.sub("", hashes.fold(text)).encode()
    return frozenset([data[at : at + _WIDTH] for at in range(max(len(data) - _WIDTH, 0) + 1)])
