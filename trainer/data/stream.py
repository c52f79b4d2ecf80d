"""Rows for `predict` and `embed`: every row of the input, in order, in bounded memory."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from trainer import console
from trainer.data import pieces, sources
from trainer.data.findings import SHOWN, Findings
from trainer.data.pieces import Piece
from trainer.data.remembered import PAIR_FLAGS, Input
from trainer.data.rows import Row, batches
from trainer.data.schema import Schema
from trainer.data.settings import ReadSettings
from trainer.errors import UsageError

__all__ = ["Row", "Stream", "chunks"]

Part = list[Piece]  # a piece of a large file, or several small files
# A part is what a rank takes at a time and what a kill loses. So there are enough to share out,
# and each has enough rows to sort by length.
PARTS, FEWEST_BYTES, MOST_BYTES = 128, 64 << 10, 4 << 20
_MOST_CHARACTERS = 32_000_000


class Stream:
    """Rows are read by a model's `schema`, without labels; or else as plain texts."""

    def __init__(
        self, read: ReadSettings, schema: Schema | None = None, keep_cells: bool = False
    ) -> None:
        self._read, self._schema = (
            read,
            schema.unlabelled() if schema else Schema(trained_on=Input()),
        )
        self._reading = pieces.Reading(read, self._schema, keep_empty=True, keep_cells=keep_cells)
        self._layouts, self._paired = set[str](), set[bool]()  # those that have been met
        self.found: dict[tuple[int, int], Findings] = {}  # by the file and the index of a piece

    def cut(self, path: str) -> list[Part]:
        """The parts depend on the files alone, so that no result depends on the ranks."""
        files = sources.find(path)
        size = min(max(sum(file.size for file in files) // PARTS, FEWEST_BYTES), MOST_BYTES)
        parts, room = list[Part](), -1
        for piece in pieces.cut(files, size, self._reading):
            if piece.count > 1 or piece.size > room:
                parts.append([])
                room = size
            parts[-1].append(piece)
            room -= piece.size
        return parts

    def chunks(self, parts: Iterable[Part], rows_at_once: int) -> Iterator[list[Row]]:
        """Lists of `rows_at_once` rows, or fewer of huge texts. An empty one ends each part."""
        with self._reading:
            for part in parts:
                yield from batches(self._rows(part), rows_at_once, _MOST_CHARACTERS)
                yield []

    def say_warnings(self, parts: Sequence[Part]) -> None:
        """About the pieces in `found`."""
        names = [source.name for source in files_of(parts)]
        whole = Findings(layouts=[""] * len(names), units=[""] * len(names))
        with self._reading:
            for piece in itertools.chain.from_iterable(parts):
                if own := self.found.get((piece.file, piece.index)):
                    whole.units[piece.file] = own.units[0]
                    is_shown = own.bad and len(whole.bad) < SHOWN  # Counting lines takes a while.
                    whole.add(own, piece.file, self._reading.lines_before(piece) if is_shown else 0)
        whole.say_warnings(names)

    def _rows(self, part: Part) -> Iterator[Row]:
        for piece in part:
            source, trained = piece.source, self._schema.trained_on
            if source.path and replace(source).size != source.size:
                raise UsageError(
                    f"{source.name} has changed, or is not the same on every machine. Give all "
                    "ranks the same finished file."
                )
            findings = self.found[piece.file, piece.index] = Findings()
            for row in self._reading.rows(piece, findings):
                if findings.layouts[0] not in self._layouts:
                    self._layouts.add(findings.layouts[0])
                    console.say(f"{source.name}: {findings.layouts[0]}")
                if trained and (paired := row.pair is not None) not in self._paired:
                    self._paired.add(paired)
                    trained.check_pairs(source.name, paired, PAIR_FLAGS)
                yield row


def files_of(parts: Iterable[Part]) -> list[sources.Source]:
    return [piece.source for part in parts for piece in part if not piece.index]


def chunks(
    path: str, read: ReadSettings, rows_at_once: int, schema: Schema | None = None
) -> Iterator[list[Row]]:
    """All the rows, for one process."""
    stream = Stream(read, schema)
    whole = [[Piece(source, number) for number, source in enumerate(sources.find(path))]]
    yield from filter(None, stream.chunks(whole, rows_at_once))
    stream.say_warnings(whole)
