"""The schemas of rows that are a text or a pair: with labels, one label, a number, or nothing."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np

from trainer.data import columns, labels, names, numbers
from trainer.data.columns import LabelColumn
from trainer.data.label_parser import NO_LABEL, LabelParser
from trainer.data.labels import BadRow, Labelling, Unlabelled
from trainer.data.ragged import Arrays
from trainer.data.readers.records import Key, Record, Table, cell_of
from trainer.data.rows import Row, RowMaker
from trainer.data.schema import AuditDetails, Schema
from trainer.data.settings import ReadSettings
from trainer.data.split import Split
from trainer.data.text_rows import TextRowMaker
from trainer.errors import UsageError
from trainer.tasks.head_match import with_earlier_labels

__all__ = ["BadRow", "LabelSet", "Number", "OneLabel", "Texts"]


@dataclass(frozen=True)
class Texts(Schema):
    """Texts with no label."""


@dataclass
class _TargetRowMaker(TextRowMaker):
    hidden: bool  # whether the whole file is unlabelled

    def check_labelled(self, record: Record) -> None:
        if record.unlabelled or self.hidden:
            self.table.file_findings.changed("rows that nobody labelled are now left out")
            raise Unlabelled(record.unlabelled or "the whole column is blank, - or -1")


def _labels_are_hidden(table: Table, key: Key | None, known: Sequence[str]) -> bool:
    """Whether a column has only placeholders, as the test split of a public benchmark does."""
    marks = {"", *NO_LABEL} - set(known)

    def is_mark(cell: Any) -> bool:
        return (
            cell != cell
            or (not isinstance(cell, list | dict) and str(cell).strip().removesuffix(".0") in marks)
            or cell is None
        )

    if key is None or len(table.sample) < 2:
        return False
    return all(map(is_mark, table.sampled(key))) and all(map(is_mark, table.cells(key)))


@dataclass
class _LabelRowMaker(_TargetRowMaker):
    parser: LabelParser
    single: bool

    def targets(self, record: Record) -> tuple[tuple[str, ...], Any]:
        if record.rejected and not self.single:
            self.table.file_findings.changed("a rejected row no longer has its label")
            return (), None
        self.check_labelled(record)
        if indicators := self.columns.indicators.items():
            on = (name for key, name in indicators if labels.is_on(name, record.values[key]))
            return self.parser.checked(on), None
        return self.parser.names(record.values[self.columns.label]), None

    def labels_of_bad(self, record: Record) -> Sequence[str]:
        key, text = self.columns.label, self.columns.text
        if key is not None and record.values is not None:
            return self.parser.of_bad_row(cell_of(record.values, key))
        extra = len(record.cells) - len(self.table.columns)  # from delimiters in the text
        if extra > 0 and isinstance(key, int) and isinstance(text, int):
            return self.parser.of_bad_row(record.cells[key + extra * (key > text)])
        return ()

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
    earlier: tuple[str, ...] = field(default=(), repr=False)  # the labels of the starting model

    @classmethod
    def for_model(cls, labels: Sequence[str], details: Mapping[str, Any], options: Any) -> Self:
        return cls.for_training(options)._knowing(known=tuple(labels), numbered=bool(labels))

    def going_on_from(self, earlier: Schema) -> Self:
        assert isinstance(earlier, LabelSet)
        return dataclasses.replace(self, earlier=earlier.labelling.known)

    def check_label_list(self, read: ReadSettings) -> None:
        pass

    def with_label_list(self, names: tuple[str, ...], path: str) -> Self:
        self._check_enough(names, path)
        return self._knowing(known=names, closed=True, numbered=True)

    def fitted(self, train: Split, path: str) -> Self:
        if self.labelling.closed:
            return self
        known = with_earlier_labels(labels.ordered(train.labels), self.earlier)
        self._check_enough(known, path)
        return self._knowing(known=known)

    def row_maker(
        self, file: int, name: str, table: Table, read: ReadSettings, keep_empty: bool
    ) -> RowMaker:
        if not self.labelled:
            return super().row_maker(file, name, table, read, keep_empty)
        known, trained = self.labelling.known, self.trained_on
        chosen = columns.choose(name, table, read, self.COLUMN, known, trained)
        parser = LabelParser(self.labelling, table, chosen.label, read.label_separator, trained)
        table.file_findings.input["separator"] = read.label_separator
        hidden = trained is not None and _labels_are_hidden(table, chosen.label, known)
        return _LabelRowMaker(
            file, table, chosen, keep_empty, hidden, parser, self.labelling.single
        )

    def has_labels(self, stored: Split) -> bool:
        return len(stored.get("label").values) > 0

    def split(self, stored: Split) -> Split:
        return stored.under(self.labelling.known)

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
class _NumberRowMaker(_TargetRowMaker):
    column: numbers.NumberColumn
    parse: Callable[[Any], float]
    total: float = 0.0  # of the rows so far
    rows: int = 0

    def targets(self, record: Record) -> tuple[tuple[str, ...], Any]:
        self.check_labelled(record)
        value = self.parse(self.column.ungrouped(record.values[self.columns.label]))
        if self.rows > 1 and isinstance(record.values, list):
            self._check_not_total(record, value)
        self.total, self.rows = self.total + value, self.rows + 1
        return (), value

    def _check_not_total(self, record: Record, value: float) -> None:
        """Leave out a spreadsheet's sum or mean of the rows above. Warn of what may be one."""
        cells = (record.values[self.columns.text], record.values[0])
        if not any(len(str(c)) < 15 and names.plain(c).strip(":：") in names.TOTALS for c in cells):
            return
        where = f"{self.table.unit} {record.line}"
        if any(math.isclose(value, x, rel_tol=0.005) for x in (self.total, self.total / self.rows)):
            self.table.file_findings.changed("a row of totals is now left out")
            raise Unlabelled(f"{where} is the total or the mean of the rows above it")
        self.table.file_findings.warn(f"{where} looks like a total. If it is one, remove it.")


@dataclass(frozen=True)
class Number(Schema):
    """One number for each row. `Split.targets` is float32 [rows, 1]."""

    HOLDS = "a number"
    COLUMN: ClassVar[LabelColumn] = LabelColumn(
        (("label",), ("labels",), names.NUMBERS), numeric=True
    )

    labelled: bool = True

    def parse(self, cell: Any) -> float:
        """The number in a label's cell. Raises `BadRow`, which is reported with file and line."""
        return numbers.number(cell)

    def row_maker(
        self, file: int, name: str, table: Table, read: ReadSettings, keep_empty: bool
    ) -> RowMaker:
        if not self.labelled:
            return super().row_maker(file, name, table, read, keep_empty)
        trained = self.trained_on
        chosen = columns.choose(name, table, read, self.COLUMN, (), trained)
        assert chosen.label is not None
        column = numbers.NumberColumn(
            table, chosen.label, trained.decimal_mark if trained else None
        )
        hidden = trained is not None and _labels_are_hidden(table, chosen.label, ())
        return _NumberRowMaker(file, table, chosen, keep_empty, hidden, column, self.parse)

    def audit(self, splits: Mapping[str, Split]) -> AuditDetails:
        ranges = {}
        for name, split in splits.items():
            found = np.percentile(split.targets(np.arange(len(split))), [0, 50, 100]).tolist()
            ranges[name] = dict(zip(("smallest", "median", "largest"), found, strict=True))
        figures = {
            f"{title} target": {name: f"{found[title]:,.7g}" for name, found in ranges.items()}
            for title in ranges["train"]
        }
        return AuditDetails({"targets": ranges}, figures)

    def arrays(self, rows: Sequence[Row], tokenizer: Any) -> Arrays:
        values = np.array([row.extra for row in rows], np.float32)
        return super().arrays(rows, tokenizer) | {"target": values[:, None], "signature": values}
