"""Joins each prediction with its row's id and kept columns, under names that do not clash."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from trainer import console
from trainer.data.reader import Row, for_json
from trainer.serving.output.base import Line


class Columns:
    """Sees every row in `survey` first, and then makes the output's `lines`."""

    def __init__(self, flat: bool) -> None:
        self._flat = flat
        self._kept: dict[str, str] = {}  # the output's name for each column of the input
        self._types: dict[str, Any] = {}  # Arrow's, where all the files declare the same one
        self._adds_id = False  # It is not added if the input's own column `id` is kept.
        self._named = False

    def survey(self, row: Row) -> None:
        cells = row.cells or {}
        for name in cells:
            self._kept[name], declared = name, getattr(cells, "types", {}).get(name)
            if self._types.setdefault(name, declared) != declared:
                self._types[name] = None
        self._adds_id |= row.id is not None and row.id != for_json(cells.get("id"))

    @property
    def first(self) -> dict[str, Any]:
        """The columns that stand before the prediction's own, each with its type or None."""
        kept = {own: self._types[name] for name, own in self._kept.items()}
        return kept | ({"id": None} if self._adds_id else {})

    def lines(self, rows: Sequence[Row], records: Sequence[Line]) -> list[Line]:
        records = [dict(_flattened(record)) if self._flat else record for record in records]
        if not self._named:
            self._rename({key for record in records for key in record})
        taken, lines = set(self._kept.values()), []
        for row, record in zip(rows, records, strict=True):
            line = {self._kept[name]: value for name, value in (row.cells or {}).items()}
            if self._adds_id and row.id is not None:
                line["id"] = row.id
            # A key that the first predictions lacked may find its name taken.
            lines.append(line | {_free(k, "predicted_", taken): v for k, v in record.items()})
        return lines

    def _rename(self, predicted: set[str]) -> None:
        """The prediction keeps its names, so that what reads it need not know the input."""
        ours = predicted | {"id"} if self._adds_id else predicted
        clashes = [name for name in self._kept if name in ours]
        for name in clashes:
            self._kept[name] = _free(name, "input_", ours | set(self._kept.values()))
        if clashes:
            shown = [f"{name} as {self._kept[name]}" for name in clashes[:3]]
            more = f", and {len(clashes) - 3:,} more in the same way" * (len(clashes) > 3)
            console.say(f"Keeping the input's {', '.join(shown)}{more}.")
        self._named = True


def _free(name: str, prefix: str, taken: set[str]) -> str:
    while name in taken:
        name = prefix + name
    return name


def _flattened(record: Line, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
