"""Several buffers read as one file, so that storing a model needs no second copy of it."""

from __future__ import annotations

import bisect
import io
import itertools
import os
from collections.abc import Callable, Sequence
from typing import Any

Piece = bytes | memoryview


class Seekable(io.RawIOBase):
    """A file of `size` bytes. `piece_at` gives some of those that start at an offset."""

    def __init__(self, size: int, piece_at: Callable[[int], memoryview]) -> None:
        self._size, self._piece_at, self._at = size, piece_at, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._at = offset + (0, self._at, self._size)[whence]
        return self._at

    def readinto(self, buffer: Any) -> int:
        part = self._piece_at(self._at)[: len(buffer)] if self._at < self._size else b""
        buffer[: len(part)] = part
        self._at += len(part)
        return len(part)


def joined(pieces: Sequence[Piece]) -> Seekable:
    """It can seek, because an upload measures its source and may have to repeat a part."""
    views = [view.cast("B") for piece in pieces if (view := memoryview(piece)).nbytes]
    starts = [0, *itertools.accumulate(map(len, views))]

    def piece_at(offset: int) -> memoryview:
        number = bisect.bisect(starts, offset) - 1
        return views[number][offset - starts[number] :]

    return Seekable(starts[-1], piece_at)
