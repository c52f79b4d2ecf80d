"""Files cut into pieces that ranks can read alone, and that joined are the whole.

All that is decided about a file, from its encoding to its columns, is decided from its start.
"""

from __future__ import annotations

import hashlib
import itertools
import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from trainer.data import rows
from trainer.data.columns import OpenFile
from trainer.data.readers import arrow, xlsx
from trainer.data.rows import Findings, Row, RowSchema
from trainer.data.settings import ReadSettings
from trainer.data.sources import Source, changed, is_compressed, streamed
from trainer.data.table import Part, share

_THREADS = 16
_MOST_COUNTED = 64  # A file with less than one in so many of all bytes is a small enough piece.


@dataclass(frozen=True)
class Piece:
    """The piece `index` of the `count` that a file has. It may hold no rows."""

    source: Source
    file: int = 0  # the number of the source
    index: int = 0
    count: int = 1
    records: int = 0  # of the whole file, if it is shared out by their numbers

    @property
    def size(self) -> int:
        """About how many of the file's bytes it has."""
        return self.source.size // self.count


def cut(
    files: Sequence[Source], size: int = 8 << 20, reading: Reading | None = None
) -> list[Piece]:
    """Pieces of about `size` bytes, in order. Little more than the files' sizes is read.

    A file that can only be read from its start, such as a compressed one, has all its rows in its
    first piece. With a `reading`, its records are counted, and shared out by their numbers.
    """
    files = streamed(files)
    with ThreadPoolExecutor(_THREADS) as pool:
        weights = list(pool.map(_weight, files))
    found, total = [], sum(file.size for file in files)
    for number, (file, weight) in enumerate(zip(files, weights, strict=True)):
        records = 0
        if reading and file.size > max(size, total / _MOST_COUNTED):
            records = reading.records_to_share(file)
        count = max(1, math.ceil((file.size if records else weight) / size))
        found += [Piece(file, number, index, count, records) for index in range(count)]
    return found


def fingerprint(pieces: Sequence[Piece]) -> str:
    """Changes with the files and with their cut. Their content is not read."""
    marks = [
        (piece.source.stamp, piece.count, piece.records) for piece in pieces if not piece.index
    ]
    return hashlib.sha256(ascii(marks).encode()).hexdigest()


class Reading:
    """Reads pieces, best in rising order: the last file stays open."""

    def __init__(
        self,
        read: ReadSettings,
        schema: RowSchema,
        keep_empty: bool = False,
        keep_cells: bool = False,
    ) -> None:
        self._read, self._schema = read, schema
        self._keep_empty, self._keep_cells = keep_empty, keep_cells
        self._stack = ExitStack()
        self._source: Source | None = None
        self._next: float = 0  # the number of the open table's next record

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._source = None
        self._stack.close()

    def rows(self, piece: Piece, findings: Findings) -> Iterator[Row]:
        """`findings` is a new one. Its lines, and those of the rows, count from the piece's start.

        Each piece has a new reader, so its rows do not depend on which were read before it.
        """
        with piece.source.explained():
            part = self._part(piece)
            opened, findings.lines = self._file, part.lines
            table = opened.table
            table.records, table.lines_before = part.records, part.lines_before
            table.warnings[:] = self._warnings
            file = replace(
                opened, number=piece.file, piece=piece.index, spellings={}, input={}, doubts={}
            )
            yield from rows.rows_of(file, self._schema, findings, self._keep_cells)
            if findings.is_fatal(self._read):
                whole = Findings()
                whole.add(findings, 0, part.lines_before())
                whole.lost = {}  # Other pieces may have sound rows of these labels.
                whole.check([piece.source], self._read)
        if piece.source.path and replace(piece.source).stamp != self._stamp:
            raise changed([piece.source])
        self._next = share(piece.records, piece.index, piece.count).stop or math.inf

    def lines_before(self, piece: Piece) -> int:
        """What to add to a piece's lines. It reads the file up to there."""
        with piece.source.explained():
            return 0 if piece.records else self._part(piece).lines_before()

    def records_to_share(self, source: Source) -> int:
        """The number of a file's records, or 0 if it can be entered anywhere."""
        with rows.open_file(source, self._read, self._schema) as file:
            return 0 if file.table.cut else sum(1 for _ in file.table.records)

    def _part(self, piece: Piece) -> Part:
        wanted = share(piece.records, piece.index, piece.count)
        is_behind = wanted.start < self._next and (piece.records or not piece.index)
        if piece.source != self._source or (is_behind and not self._cut):
            self._open(piece.source)
        skipped, self._next = wanted.start - self._next, math.inf
        if self._cut:
            return self._cut(piece.index, piece.count, self._file.table.top)
        if piece.records:
            return Part(itertools.islice(self._records, int(skipped), int(skipped) + len(wanted)))
        return Part(iter(()) if piece.index else self._records)

    def _open(self, source: Source) -> None:
        self.__exit__()
        self._stamp = source.path and replace(source).stamp  # S3 checks the version itself.
        self._file: OpenFile = self._stack.enter_context(
            rows.open_file(source, self._read, self._schema, self._keep_empty)
        )
        table = self._file.table
        self._records, self._cut, self._warnings = table.records, table.cut, [*table.warnings]
        self._source, self._next = source, 0


class Joined(NamedTuple):
    findings: Findings  # as `read_rows` gives them for the whole
    lines_before: list[int]  # for each piece, what to add to its rows' lines
    spellings: dict[str, str]  # the labels that a piece spelled otherwise than the first to have it


def joined(pieces: Sequence[Piece], found: Sequence[Findings], read: ReadSettings) -> Joined:
    """What all the pieces found. It raises for what only the whole can show."""
    whole, before, respelled = Findings(), list[int](), dict[str, str]()
    for at, (piece, own) in enumerate(zip(pieces, found, strict=True)):
        before.append(before[-1] + found[at - 1].lines if piece.index else 0)
        respelled |= whole.add(own, piece.file, before[-1], read.label_case == "merge")
    whole.check([piece.source for piece in pieces if not piece.index], read)
    return Joined(whole, before, respelled)


def _weight(source: Source) -> int:
    """The bytes that a file is cut by. 0 if its form shows that it cannot be entered."""
    if source.texts or source.corpus or not source.size:
        return 0
    with source.explained(), source.stored(block=1 << 16) as file:
        start = file.read(16)
        if start.startswith(arrow.MAGIC):
            return arrow.weight(source.name, file, start)
    return 0 if is_compressed(start) or start.startswith(xlsx.MAGIC) else source.size
