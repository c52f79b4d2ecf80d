"""The rows of further pretraining: texts, of which a long one becomes several rows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from trainer.data.columns import OpenFile
from trainer.data.ragged import Arrays
from trainer.data.reader import Reader, Row
from trainer.data.schema import Schema
from trainer.data.settings import ReadSettings
from trainer.data.sources import Source
from trainer.data.split import Split
from trainer.data.table import Record
from trainer.tasks.mlm.packing import Packed
from trainer.text.tokenizer import Tokenizer
from trainer.text.vocabulary import Vocabulary
from trainer.text.word_starts import WordStarts


class Splitter:
    """Cuts a text between words, into parts that each fit `--max-length`."""

    def __init__(self, vocabulary: Vocabulary, max_length: int) -> None:
        self._tokenizer, self._starts = Tokenizer(vocabulary, max_length), WordStarts(vocabulary)
        self._room = max_length - len(vocabulary.single)

    def __call__(self, text: str) -> Iterator[str]:
        is_short = 2 * len(text.encode()) <= self._room  # A byte makes two tokens at most.
        if is_short or len(self._tokenizer.pieces([text])[0]) <= self._room:
            yield text
            return
        ids, offsets, _ = self._tokenizer.located_pieces([text])
        starts, first, edges = self._starts(ids), 0, [0]
        while len(ids) - first > self._room:
            # Parts of about one size, so that the last is no scrap.
            size = -(-(len(ids) - first) // int(np.ceil((len(ids) - first) / self._room)))
            word = int(starts[first + size])
            first = word if word > first else first + size
            edges.append(int(offsets[first, 0]))
        parts = [text[a:b].strip() for a, b in zip(edges, [*edges[1:], None], strict=True)]
        for part in filter(None, parts):
            # A word may take more tokens at the start of a text than after a space.
            yield from self(part) if len(part) < len(text) else [part]


class _PartReader(Reader):
    def __init__(self, file: OpenFile, split: Splitter) -> None:
        super().__init__(file)
        self.split = split

    def rows(self, record: Record) -> list[Row]:
        (row,) = super().rows(record)
        if row.pair is not None or len(parts := list(self.split(row.text))) < 2:
            return [row]
        place = row.file, self.file.piece, row.line, row.item
        group = row.group or f"text {place}"  # Dev takes all parts or none.
        goes_on = [True] * (len(parts) - 1) + [None]
        return [
            row._replace(text=a, extra=b, group=group) for a, b in zip(parts, goes_on, strict=True)
        ]


@dataclass(frozen=True)
class Documents(Schema):
    """A row's `extra` is true if its document goes on in the next row."""

    splits: bool = True
    packs: bool = field(default=False, repr=False)
    # The cache's key has the vocabulary and the length already.
    splitter: Splitter | None = field(default=None, repr=False)

    @classmethod
    def for_training(cls, options: Any) -> Self:
        return cls(splits=options.split_documents, packs=options.pack_documents)

    def with_other_files(
        self, files: Sequence[Source], read: ReadSettings, vocabulary: Vocabulary, max_length: int
    ) -> tuple[Self, dict[str, str]]:
        return replace(self, splitter=Splitter(vocabulary, max_length) if self.splits else None), {}

    def reader(self, file: OpenFile) -> Reader:
        return _PartReader(file, self.splitter) if self.splitter else Reader(file)

    def arrays(self, rows: Sequence[Row], tokenizer: Any) -> Arrays:
        goes_on = np.array([bool(row.extra) for row in rows])
        return super().arrays(rows, tokenizer) | {"goes_on": goes_on}

    def trained(self, train: Split, vocabulary: Vocabulary, max_length: int) -> Split:
        """Pairs and windows keep their own sequences."""
        if not self.packs or train.most_windows > 1 or train.pair(0) is not None:
            return train
        return Packed.of(train, vocabulary.single, max_length)
