"""What a model remembers of its training file, so that later files are read in the same way."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from trainer import console
from trainer.data import names
from trainer.data.readers.records import Table
from trainer.data.settings import ReadSettings
from trainer.errors import UsageError

PAIR_FLAGS = "Name its two columns with --text-column and --pair-column."


@dataclass(frozen=True)
class Input:
    """Columns are written as a flag would name them. All is unknown for a version-1 model."""

    text: str | None = None
    pair: str | None = None
    paired: bool | None = None
    labels: tuple[str, ...] = ()
    width: int | None = None  # of a table without a header, whose columns are known by number
    unused: tuple[str, ...] = ()  # other columns that held text
    separator: str | None = None  # between the labels of a cell, as --label-separator takes it
    numbered: bool | None = None  # whether the user chose the labels' order, by --labels
    decimal_mark: str | None = None
    label_names: tuple[str, ...] = ()  # what the file called its integer labels
    other_columns: Mapping[str, str] = field(default_factory=dict)  # by their role in the task
    published: bool = False  # whether others trained it, so that they spelled its labels
    fitted_length: bool = False  # whether --max-length was fitted to the data, and not chosen

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> Input:
        lists = {
            name: tuple(document.get(name, ())) for name in ("labels", "unused", "label_names")
        }
        return cls(**{**document, **lists})

    def as_flags(self, read: ReadSettings, table: Table | None = None) -> ReadSettings:
        """`read`, with the training's columns where it names none and `table` has them."""

        def usable(*columns: str | None) -> bool:
            given = {read.text_column, read.pair_column, *read.label_column}
            return all(c and c not in given and self.is_in(c, table) for c in columns)

        flags: dict[str, Any] = {}
        if read.text_column is None and usable(self.text):
            flags["text_column"] = self.text
        if read.pair_column is None and (flags or read.text_column) and usable(self.pair):
            flags["pair_column"] = self.pair
        if not read.label_column and usable(*self.labels):
            flags["label_column"] = self.labels
        return dataclasses.replace(read, **flags)

    @property
    def may_be_paired(self) -> bool:
        return self.published if self.paired is None else self.paired

    def check_pairs(self, name: str, paired: bool, fix: str) -> None:
        """Refuse single texts for a model of pairs, and warn of the reverse."""
        if self.paired and not paired:
            columns = f" ({self.text!r} and {self.pair!r})" if self.pair else ""
            raise UsageError(
                f"the model was trained on pairs of texts{columns}, but {name} has single texts. "
                f"{fix}"
            )
        if paired and self.paired is False:
            console.warn(f"the model was trained on single texts, but {name} has pairs.")

    def is_in(self, column: str, table: Table | None) -> bool:
        """Whether a table has a column of training. With no table, whether any may have it."""
        if table is None:
            return not column.isdecimal()
        titles = list(table.columns.values())
        if column.isdecimal() and self.width and int(column) < len(titles):
            # A task's other columns may be followed by any number more, as predicates are.
            fits = len(titles) == self.width or (table.by_word and bool(self.other_columns))
            return fits and not titles[int(column)]
        return [names.plain(title) for title in titles].count(names.plain(column)) == 1
