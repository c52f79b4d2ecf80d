"""A split of tagged sentences. Its labels are the types of their spans, once for each span."""

from __future__ import annotations

import array
import dataclasses
from collections.abc import Sequence

import numpy as np

from trainer.data import hashes, labels, schemes
from trainer.data.settings import LabelKind
from trainer.data.split import Split, items
from trainer.data.tagging import Column, Tagging
from trainer.data.token_cache import Stored
from trainer.text.tokens import Tokens, Words


def settled(train: Stored, given: Sequence[str]) -> Tagging:
    """What a model of this data will read and predict. `given` holds the tags of `--labels`."""
    found = _found(train)

    def column(at: int, its: Column) -> Column:
        tags = tuple(given) or labels.ordered(its.values)
        sentences = (_tags(train, row)[at] for row in range(len(train)))
        return Column(its.name, tags, schemes.detect(tags, sentences))

    features = tuple(Column(its.name, labels.ordered(its.values)) for its in found.features)
    columns = tuple(column(at, its) for at, its in enumerate(found.columns))
    return dataclasses.replace(found, columns=columns, features=features)


class TaggedSplit(Split):
    tagging: Tagging  # the model's

    def __init__(self, stored: Stored, tagging: Tagging, rows: np.ndarray | None = None) -> None:
        found = _found(stored)
        stored = _with_spans(stored, tagging) if rows is None else stored
        super().__init__(stored, LabelKind.TAGS, tagging.labels(), rows)
        self.tagging = tagging
        pairs = zip(
            (*tagging.columns, *tagging.features), (*found.columns, *found.features), strict=True
        )
        self._ids = [
            np.array([model.places.get(value, -1) for value in own.values]) for model, own in pairs
        ]
        self._cells = self._arrays["word_cell"].reshape(-1, len(self._ids))

    def subset(self, rows: np.ndarray) -> TaggedSplit:
        return TaggedSplit(self.stored, self.tagging, self._stored_rows(rows))

    def take(self, rows: np.ndarray) -> Tokens:
        stored = self._stored_rows(rows)
        sequences, _ = items(self._arrays["sequence_bounds"], stored)
        types = self._arrays["type"][items(self._arrays["token_bounds"], sequences)[0]]
        words, counts = items(self._arrays["word_bounds"], stored)
        features = self._cell_ids(words)[:, len(self.tagging.columns) :] + 1
        found = Words(counts, self._arrays["word_place"][words].astype(np.int64), features)
        return dataclasses.replace(super().take(rows), types=types.astype(np.int32), words=found)

    def tag_ids(self, rows: np.ndarray) -> np.ndarray:
        """[words, columns] places in the model's tags; -1 for a tag that it lacks."""
        words, _ = items(self._arrays["word_bounds"], self._stored_rows(rows))
        return self._cell_ids(words)[:, : len(self.tagging.columns)]

    def tags(self, row: int) -> list[list[str]]:
        """For each column."""
        return _tags(self.stored, self._stored_row(row))

    def words(self, row: int) -> list[str]:
        return self.text(row).split(" ")

    @property
    def word_counts(self) -> np.ndarray:
        return np.diff(self._arrays["word_bounds"])[self._rows]

    def signatures(self, rows: np.ndarray) -> np.ndarray:
        return np.array([hashes.exact(repr(self.tags(row))) for row in rows], np.uint64)

    def _cell_ids(self, words: np.ndarray) -> np.ndarray:
        cells = self._cells[words].T
        return np.stack([ids[its] for ids, its in zip(self._ids, cells, strict=True)], axis=1)


def _found(stored: Stored) -> Tagging:
    assert stored.tagging is not None
    return stored.tagging


def _tags(stored: Stored, row: int) -> list[list[str]]:
    found = _found(stored)
    width = len(found.columns) + len(found.features)
    start, end = stored.arrays["word_bounds"][row : row + 2] * width
    cells = stored.arrays["word_cell"][start:end].tolist()
    return [[its.values[c] for c in cells[at::width]] for at, its in enumerate(found.columns)]


def _with_spans(stored: Stored, tagging: Tagging) -> Stored:
    """Not in the cache, since what counts as a span depends on the model's schemes."""
    places: dict[str, int] = {}
    found, bounds = array.array("i"), array.array("q", [0])
    for row in range(len(stored)):
        names = map(tagging.label, tagging.spans(_tags(stored, row)))
        found.extend(places.setdefault(name, len(places)) for name in names)
        bounds.append(len(found))
    arrays = dict(
        stored.arrays, label=np.array(found, np.int32), label_bounds=np.array(bounds, np.int64)
    )
    return dataclasses.replace(stored, arrays=arrays, labels=tuple(places))
