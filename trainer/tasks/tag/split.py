"""A split of tagged sentences. Its labels are the types of their spans, once for each span."""

from __future__ import annotations

import array
import dataclasses
from collections.abc import Sequence

import numpy as np

from trainer.data import hashes, labels
from trainer.data.split import Split, items
from trainer.data.token_cache import Stored
from trainer.tasks.head_match import with_earlier_labels
from trainer.tasks.tag import schemes
from trainer.tasks.tag.tagging import Column, Tagging
from trainer.text.tokens import Tokens, Words


def settled(train: Stored, given: Sequence[str], earlier: Tagging | None) -> Tagging:
    """What a model of this data will read and predict. `given` holds the tags of `--labels`.

    Without those, each column also keeps the tags that it had in the `earlier` model.
    """
    found = _found(train)
    before = {column.name: column for column in earlier.columns} if earlier and not given else {}
    if len(before) == len(found.columns) == 1:  # A lone column may go by any name.
        before = dict(zip([found.columns[0].name], before.values(), strict=True))

    def column(at: int, own: Column) -> Column:
        tags = tuple(given) or labels.ordered(own.values)
        sentences = (_tags(train, found, row)[at] for row in range(len(train)))
        scheme, theirs = schemes.detect(tags, sentences), before.get(own.name)
        if theirs and theirs.scheme == scheme and _shares_a_type(tags, theirs.values):
            tags = with_earlier_labels(tags, theirs.values)
        return Column(own.name, tags, scheme)

    features = tuple(Column(own.name, labels.ordered(own.values)) for own in found.features)
    columns = tuple(column(at, own) for at, own in enumerate(found.columns))
    return dataclasses.replace(found, columns=columns, features=features)


def _shares_a_type(ours: Sequence[str], theirs: Sequence[str]) -> bool:
    """Any two taggers of spans share O, even if they have nothing else in common."""
    return bool((set(map(str.casefold, ours)) - {"o", "_"}) & set(map(str.casefold, theirs)))


class TaggedSplit(Split):
    def __init__(self, stored: Stored, tagging: Tagging, rows: np.ndarray | None = None) -> None:
        """`tagging` is the model's."""
        found = self._found = _found(stored)
        stored = _with_spans(stored, found, tagging) if rows is None else stored
        super().__init__(stored, tagging.labels(), rows)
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
        """A row's tags, as a list for each column."""
        return _tags(self.stored, self._found, self._stored_row(row))

    def words(self, row: int) -> list[str]:
        return self.text(row).split(" ")

    @property
    def word_counts(self) -> np.ndarray:
        return np.diff(self._arrays["word_bounds"])[self._rows]

    def signatures(self, rows: np.ndarray) -> np.ndarray:
        return np.array([hashes.exact(repr(self.tags(row))) for row in rows], np.uint64)

    def _cell_ids(self, words: np.ndarray) -> np.ndarray:
        cells = self._cells[words].T
        return np.stack([ids[column] for ids, column in zip(self._ids, cells, strict=True)], axis=1)


def _found(stored: Stored) -> Tagging:
    """The columns as the files have them."""
    return Tagging.from_json(stored.details)


def _tags(stored: Stored, found: Tagging, row: int) -> list[list[str]]:
    width = len(found.columns) + len(found.features)
    start, end = stored.arrays["word_bounds"][row : row + 2] * width
    cells = stored.arrays["word_cell"][start:end].tolist()
    return [[own.values[c] for c in cells[at::width]] for at, own in enumerate(found.columns)]


def _with_spans(stored: Stored, found: Tagging, tagging: Tagging) -> Stored:
    """Add each row's spans as its labels. They depend on the model, so are not cached."""
    places: dict[str, int] = {}
    spans, bounds = array.array("i"), array.array("q", [0])
    for row in range(len(stored)):
        names = map(tagging.label, tagging.spans(_tags(stored, found, row)))
        spans.extend(places.setdefault(name, len(places)) for name in names)
        bounds.append(len(spans))
    arrays = dict(
        stored.arrays, label=np.array(spans, np.int32), label_bounds=np.array(bounds, np.int64)
    )
    return dataclasses.replace(stored, arrays=arrays, labels=tuple(places))
