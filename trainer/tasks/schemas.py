"""The schemas of rows that are a text or a pair: with labels, one label, a number, or nothing."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np

from trainer.data import columns, labels, names
from trainer.data.columns import LabelColumn
from trainer.data.labels import BadRow, Labelling, LabelParser
from trainer.data.readers.records import Table
from trainer.data.rows import Row, RowMaker
from trainer.data.schema import Schema
from trainer.data.settings import ReadSettings
from trainer.data.split import Split
from trainer.data.text_rows import TextRowMaker
from trainer.data.token_cache import CacheWriter, Stored
from trainer.errors import UsageError

__all__ = ["BadRow", "LabelSet", "Number", "OneLabel", "Texts"]


@dataclass(frozen=True)
class Texts(Schema):
    """Texts with no label."""


@dataclass
class _LabelRowMaker(TextRowMaker):
    parser: LabelParser

    def targets(self, values: Any) -> tuple[tuple[str, ...], Any]:
        if indicators := self.columns.indicators.items():
            on = (name for key, name in indicators if labels.is_on(name, values[key]))
            return self.parser.checked(on), None
        return self.parser.names(values[self.columns.label]), None

    def describe(self) -> str:
        return super().describe() + self.parser.remark


@dataclass(frozen=True)
class LabelSet(Schema):
    """Any number of named labels for each row. `Split.targets` is multi-hot."""

    HOLDS = "any number of labels"
    COLUMN: ClassVar[LabelColumn] = LabelColumn(
        (("labels",), ("label",), names.CLASSES, names.NUMBERS), multi_hot=True
    )

    labelled: bool = True
    labelling: Labelling = field(default_factory=Labelling)

    @classmethod
    def for_model(cls, labels: Sequence[str], details: Mapping[str, Any], options: Any) -> Self:
        return cls.for_training(options)._knowing(known=tuple(labels), numbered=bool(labels))

    def check_label_list(self, read: ReadSettings) -> None:
        pass

    def with_label_list(self, names: tuple[str, ...], path: str) -> Self:
        self._check_enough(names, path)
        return self._knowing(known=names, closed=True, numbered=True)

    def fitted(self, train: Stored, path: str) -> Self:
        if self.labelling.closed:
            return self
        self._check_enough(train.labels, path)
        return self._knowing(known=labels.ordered(train.labels))

    def row_maker(
        self, file: int, name: str, table: Table, read: ReadSettings, keep_empty: bool
    ) -> RowMaker:
        if not self.labelled:
            return super().row_maker(file, name, table, read, keep_empty)
        chosen = columns.choose(name, table, read, self.COLUMN, self.labelling.known)
        parser = LabelParser(self.labelling, read.label_separator)
        return _LabelRowMaker(file, table, chosen, keep_empty, parser)

    def split(self, stored: Stored) -> Split:
        return Split(stored, self.labelling.known)

    def _knowing(self, **facts: Any) -> Self:
        return dataclasses.replace(self, labelling=dataclasses.replace(self.labelling, **facts))

    def _check_enough(self, known: Sequence[str], path: str) -> None:
        if not known:
            raise UsageError(f"no row of {path} has a label. Check the data, or --label-column.")


@dataclass(frozen=True)
class OneLabel(LabelSet):
    """Exactly one named label for each row. `Split.targets` is one-hot."""

    HOLDS = "exactly one label"
    COLUMN = LabelColumn((("label",), ("labels",), names.CLASSES, names.NUMBERS))

    labelling: Labelling = field(default_factory=lambda: Labelling(single=True))

    def _check_enough(self, known: Sequence[str], path: str) -> None:
        if len(known) < 2:
            raise UsageError(
                f"{path} has the one label {known[0]!r}, and a classifier needs two or more. "
                "Check the data, or --label-column."
            )


@dataclass
class _NumberRowMaker(TextRowMaker):
    parse: Callable[[Any], float]

    def targets(self, values: Any) -> tuple[tuple[str, ...], Any]:
        return (), self.parse(values[self.columns.label])


class _NumberWriter(CacheWriter):
    def add(self, rows: list[Row]) -> None:
        self.writer.append(value=[row.extra for row in rows])


class _NumberSplit(Split):
    def targets(self, rows: np.ndarray) -> np.ndarray:
        return self._arrays["value"][self._stored_rows(rows), None]

    def signatures(self, rows: np.ndarray) -> np.ndarray:
        return self.targets(rows)[:, 0]


@dataclass(frozen=True)
class Number(Schema):
    """One number for each row. `Split.targets` is float32 [rows, 1]."""

    HOLDS = "a number"
    ARRAYS: ClassVar[Mapping[str, str]] = {"value": "<f4"}
    WRITER = _NumberWriter
    COLUMN: ClassVar[LabelColumn] = LabelColumn(
        (("label",), ("labels",), names.NUMBERS), numeric=True
    )

    labelled: bool = True

    def parse(self, cell: Any) -> float:
        """The number in a label's cell. Raises `BadRow`, which is reported with file and line."""
        return labels.number(cell)

    def row_maker(
        self, file: int, name: str, table: Table, read: ReadSettings, keep_empty: bool
    ) -> RowMaker:
        if not self.labelled:
            return super().row_maker(file, name, table, read, keep_empty)
        chosen = columns.choose(name, table, read, self.COLUMN, ())
        return _NumberRowMaker(file, table, chosen, keep_empty, self.parse)

    def split(self, stored: Stored) -> Split:
        return _NumberSplit(stored, ())
