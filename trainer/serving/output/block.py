"""Some rows of an output: predictions after their rows' ids and kept columns."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from trainer.data.reader import Row, for_json
from trainer.tasks.predictions import Predictions, Scores, short

Line = dict[str, Any]  # one row of the output, by column
Columns = dict[str, Any]  # a list of values, or an array of numbers, by name


class Block:
    """Read by `lines` or by `columns`. A prediction keeps its names, and a kept column gives way.

    So what reads the predictions need not know the input.
    """

    def __init__(self, predicted: Sequence[Line], rows: Sequence[Row] = ()) -> None:
        self.predicted, self._rows = predicted, rows
        self.renamed: dict[str, str] = {}  # the kept columns that had to give way
        self._kept: dict[str, Any] = {}  # Arrow's type of each, if its files declare the same one
        for cells in (row.cells for row in rows if row.cells):
            for name in cells:
                declared = getattr(cells, "types", {}).get(name)
                if self._kept.setdefault(name, declared) != declared:
                    self._kept[name] = None
        self._adds_id = any(  # It is not added if the input's own column `id` is kept.
            row.id is not None and row.id != for_json((row.cells or {}).get("id")) for row in rows
        )

    def lines(self) -> Iterable[Line]:
        if not (self._kept or self._adds_id):
            return self.predicted
        lines = list(self.predicted)
        names = self._names({key for line in lines for key in line})
        return (
            {names[name]: value for name, value in (row.cells or {}).items()}
            | ({"id": row.id} if self._adds_id and row.id is not None else {})
            | line
            for row, line in zip(self._rows, lines, strict=True)
        )

    def columns(self) -> tuple[Columns, dict[str, Any]]:
        """With a column for each key of a map such as `scores`; and the types that are declared."""
        predicted = dict(_flat_columns(self.predicted))
        names = self._names(set(predicted))
        kept = {own: [(r.cells or {}).get(name) for r in self._rows] for name, own in names.items()}
        ids = {"id": [row.id for row in self._rows]} if self._adds_id else {}
        return kept | ids | predicted, {own: self._kept[name] for name, own in names.items()}

    def _names(self, predicted: set[str]) -> dict[str, str]:
        """The output's name for each kept column."""
        ours = predicted | {"id"} if self._adds_id else predicted
        names = {name: name for name in self._kept}
        for name in (name for name in self._kept if name in ours):
            taken = ours | set(names.values())
            while names[name] in taken:
                names[name] = f"input_{names[name]}"
            self.renamed[name] = names[name]
        return names


def merged(orders: Iterable[Iterable[str]]) -> list[str]:
    """The columns of all blocks. A late one stands before the one that follows it there."""
    names: list[str] = []
    for order in dict.fromkeys(map(tuple, orders)):
        known, place = set(names), len(names)
        for name in reversed(order):
            if name in known:
                place = names.index(name)
            else:
                names.insert(place, name)
    return names


def _flat_columns(predicted: Sequence[Line]) -> Iterator[tuple[str, Any]]:
    if not isinstance(predicted, Predictions):
        lines = [dict(_flattened(line)) for line in predicted]
        yield from ((name, [line.get(name) for line in lines]) for name in merged(lines))
        return
    for name, column in predicted.columns.items():
        if isinstance(column, Scores):
            by_label = np.ascontiguousarray(short(column.values).T)
            yield from zip((f"{name}.{label}" for label in column.labels), by_label, strict=True)
        else:
            yield name, column


def _flattened(line: Line, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in line.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
