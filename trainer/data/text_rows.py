"""Rows of a text or a pair of texts, from the records of one file."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from trainer.data import names
from trainer.data.columns import Columns
from trainer.data.labels import BadRow
from trainer.data.readers.records import Key, Record, Table
from trainer.data.readers.text import UNDECODABLE
from trainer.data.rows import Row
from trainer.text.cleaning import SURROGATE, clean


@dataclass
class TextRowMaker:
    """Reads the texts, the group and the id. A subclass adds the labels."""

    file: int
    table: Table
    columns: Columns
    keep_empty: bool

    @property
    def declared_labels(self) -> Sequence[str]:
        return list(self.columns.indicators.values())

    def describe(self) -> str:
        return self.columns.describe(self.table)

    def make(self, record: Record) -> list[Row]:
        values, chosen = record.values, self.columns
        try:
            text = clean(self.as_written(values[chosen.text]))
            pair = None if chosen.pair is None else clean(self.as_written(values[chosen.pair]))
            labels, extra = self.targets(record)
        except KeyError as error:
            raise BadRow(f"it has no {error.args[0]!r}") from None
        group, identifier = group_of(self.file, record, chosen.group), optional(values, chosen.id)
        return [
            Row(text, pair, identifier, labels, extra, group, self.file, record.line, record.item)
        ]

    def finish(self) -> None:
        pass

    def labels_of_bad(self, record: Record) -> Sequence[str]:
        return ()

    def targets(self, record: Record) -> tuple[tuple[str, ...], Any]:
        """A row's `labels` and `extra`."""
        return (), None

    def as_written(self, cell: Any) -> str:
        """The text in a cell, before it is cleaned."""
        if isinstance(cell, bytes):
            cell = cell.decode(errors="trainer.mark")
        elif cell is None or cell != cell:
            if not self.keep_empty:
                raise BadRow("its text is null")
            return ""
        elif isinstance(cell, list | dict):
            raise BadRow(f"its text is {cell!r:.40}, not a string")
        text = str(cell)
        if not text.isascii() and UNDECODABLE in text:
            raise BadRow("its text has bytes that are not in the file's encoding (see --encoding)")
        return text


def group_of(file: int, record: Record, key: Key | None) -> str | None:
    group = optional(record.values, key)
    if group is not None:
        return "named " + (repr(group) if isinstance(group, list | dict) else str(group).strip())
    return None if record.document is None else f"document {file} {record.document}"


def optional(values: Any, key: Key | None) -> Any:
    """A cell that may be absent or blank, as a value that JSON can hold."""
    if key is None:
        return None
    cell = values.get(key) if isinstance(values, dict) else values[key]
    if names.is_blank(cell) or cell != cell:
        return None
    if isinstance(cell, str):
        return SURROGATE.sub("\ufffd", cell.strip())
    return cell if isinstance(cell, int | float | list | dict) else str(cell)
