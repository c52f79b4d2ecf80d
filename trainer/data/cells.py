"""A record's own values by column name, which `predict --keep-columns` copies to its output."""

from __future__ import annotations

from typing import Any

from trainer.data.readers.records import Record, Table
from trainer.text.cleaning import SURROGATE


def by_name(table: Table, record: Record) -> dict[str, Any]:
    """A column without a name, or with that of an earlier one, is told apart by its number."""
    values = record.values
    if isinstance(values, list) and table.unit == "row":  # A sheet's empty cell has no type.
        values = [None if value == "" else value for value in values]
    cells: dict[str, Any] = {}
    for key, value in values.items() if isinstance(values, dict) else enumerate(values):
        name = key if isinstance(key, str) else table.columns.get(key)
        name = _encodable(name or ("text" if table.plain else f"column_{key}"))
        while name in cells:
            name += f"_{key}"
        cells[name] = _encodable(value)
    return cells


def _encodable(value: Any) -> Any:
    return SURROGATE.sub("\ufffd", value) if isinstance(value, str) else value
