"""Several buffers read as one file, so that storing a model needs no second copy of it."""

from __future__ import annotations

import bisect
import io
import itertools
import os
from collections.abc import Sequence
from typing import Any

Piece = bytes | memoryview


class Joined(io.RawIOBase):
    """Seekable, because an upload measures its source and may have to repeat a part."""

    def __init__(self, pieces: Sequence[Piece]) -> None:
        views = [memoryview(piece) for piece in pieces]
        self._pieces = [view.cast("B") for view in views if view.nbytes]
        self._starts = [0, *itertools.accumulate(map(len, self._pieces))]
        self._at = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._at = offset + (0, self._at, self._starts[-1])[whence]
        return self._at

    def readinto(self, buffer: Any) -> int:
        if self._at >= self._starts[-1]:
            return 0
        number = bisect.bisect(self._starts, self._at) - 1
        part = self._pieces[number][self._at - self._starts[number] :][: len(buffer)]
        buffer[: len(part)] = part
        self._at += len(part)
        return len(part)
