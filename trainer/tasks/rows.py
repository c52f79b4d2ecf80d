"""Readers of texts with labels, and of texts with a number."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from trainer.data import labels, names
from trainer.data.columns import OpenFile, Role, is_binary
from trainer.data.label_parser import NO_LABEL, LabelParser
from trainer.data.labels import Labelling
from trainer.data.numbers import NumberColumn
from trainer.data.reader import Reader
from trainer.data.table import BadRow, Batch, Column, Record, Unlabelled
from trainer.errors import UsageError

_INDEX = re.compile(r"__index_level_\d+__|Unnamed: 0(\.\d+)?")  # as pandas names one
_TOTALS = re.compile(r"((grand)?totals?|sum|average|mean|summe|合计|总计|平均)[:：]*")


class _TargetReader(Reader):
    """Finds the labels by their usual names, or else as the one free column that could be them."""

    def __init__(
        self, file: OpenFile, usual: Sequence[Sequence[str]], known: Sequence[str]
    ) -> None:
        self.role, self.known = Role("labels", "--label-column", usual), known
        self.roles = (*self.roles, self.role)
        if file.table.plain:
            raise UsageError(
                f"{file.name} has one column, so no labels. Give each text a label, in a second "
                "column. If it has one already, name what stands between the two with --delimiter."
            )
        super().__init__(file)
        self.label = self.columns[self.role][0]
        self._hidden = file.trained is not None and self._has_only_placeholders()

    def likely(self, candidates: list[Column]) -> list[Column]:
        """Those that the values suggest. It may take several that stand for the labels together."""
        raise NotImplementedError

    def name_targets(self) -> None:
        self.columns.find(self.role)

    def choose_targets(self) -> Sequence[Column]:
        if not self.columns[self.role]:
            found = self.likely([c for c in self.columns.free if c.filled and not _is_index(c)])
            if len(found) > 1:
                raise self.columns.ambiguous(self.role, found)
            if not self.columns.take(self.role, *found):
                raise self.columns.unclear("has no column that looks like labels", self.role.flag)
        return self.columns[self.role]

    def check_labelled(self, record: Record) -> None:
        if record.unlabelled or self._hidden:
            raise Unlabelled(record.unlabelled or "the whole column is blank, - or -1")

    def _has_only_placeholders(self) -> bool:
        """As the test split of a public benchmark does."""
        marks = {*NO_LABEL} - {*self.known}

        def is_mark(cell: Any) -> bool:
            return names.is_blank(cell) or str(cell).strip().removesuffix(".0") in marks

        if len(self.columns[self.role]) > 1 or len(self.table.sample) < 2:
            return False
        return all(map(is_mark, self.label.sample)) and self.file.once(
            "hidden", self.label, lambda: all(map(is_mark, self.file.whole(self.label)))
        )


class LabelReader(_TargetReader):
    """Named labels, from one column or from a 0/1 column for each."""

    def __init__(self, file: OpenFile, labelling: Labelling) -> None:
        self._single = labelling.single
        first = [("label",), ("labels",)] if self._single else [("labels",), ("label",)]
        super().__init__(file, (*first, names.CLASSES, names.NUMBERS), labelling.known)
        chosen = self.columns[self.role]
        self._indicators = {labels.tidy(column.as_flag): column for column in chosen}
        if len(self._indicators) < len(chosen):
            raise UsageError(f"{file.name} has two label columns of the same name. Rename one.")
        title = labels.tidy(self.label.title)
        # Column 1 may hold the labels 0 and 1. It then does not say whether a row has the label 1.
        is_label = title in self.known and labels.binary(title) is None
        if len(chosen) == 1 and not (is_label and is_binary(self.label.filled)):
            self._indicators = {}
        self._hidden &= not self._indicators
        self.declared_labels = list(self._indicators)
        column = None if self._indicators else self.label
        self._parser = LabelParser(labelling, file, column, file.trained)
        file.input["separator"] = file.read.label_separator

    def name_targets(self) -> None:
        if not (self.columns[self.role] or self.columns.called(["label", "labels"])):
            titled = [column for column in self.columns.free if column.name]
            binary = [column for column in titled if is_binary(column.filled)]
            # Where a blank means 0, a column that is blank in the whole sample is a label too.
            if binary and all(all(map(labels.binary, column.filled)) for column in binary):
                binary = [column for column in titled if column in binary or not column.filled]
            usual = self.columns.called(names.CLASSES + names.NUMBERS)
            if listed := [column for column in binary if labels.tidy(column.title) in self.known]:
                self.columns.take(self.role, *listed)
            elif not self._single and len(binary) > 1 and set(usual) <= set(binary):
                self.columns.take(self.role, *binary)
        super().name_targets()

    def likely(self, candidates: list[Column]) -> list[Column]:
        binary = [column for column in candidates if column.name and is_binary(column.filled)]
        rows = zip(*(column.sample for column in binary), strict=True)
        if len(binary) > 1 and all([*map(labels.binary, row)].count(True) == 1 for row in rows):
            self.columns.take(self.role, *binary)  # one-hot
            return []
        if len(candidates) < 2 and len(self.table.sample) <= 50:
            return candidates
        # Labels repeat; ids do not.
        return [c for c in candidates if len({*map(str, c.filled)}) < 0.9 * len(c.filled)]

    def describe(self) -> str:
        remark = "; each label has a 0/1 column" if self._indicators else self._parser.remark
        return super().describe() + remark

    def batch_labels(self, batch: Batch) -> list[tuple[str, ...]] | None:
        return None if self._indicators else self._parser.known_names(self.label.cells(batch))

    def targets(self, record: Record) -> tuple[tuple[str, ...], Any]:
        if record.rejected and not self._single:
            return (), None
        self.check_labelled(record)
        if not self._indicators:
            return self._parser.names(self.label.cell(record)), None
        on = (name for name, c in self._indicators.items() if labels.is_on(name, c.cell(record)))
        return self._parser.checked(on), None

    def labels_of_bad(self, record: Record) -> Sequence[str]:
        label, text = self.label.key, self.text.key
        if record.values is not None and not self._indicators:
            return self._parser.of_bad_row(self.label.get(record))
        extra = len(record.cells) - len(self.table.titles)  # from delimiters in the text
        if extra > 0 and isinstance(label, int) and isinstance(text, int) and not self._indicators:
            return self._parser.of_bad_row(record.cells[label + extra * (label > text)])
        return ()


class NumberReader(_TargetReader):
    """A row's `extra` is its number."""

    def __init__(self, file: OpenFile, parse: Callable[[Any], float]) -> None:
        if len(file.read.label_column) > 1:
            raise UsageError("this task learns one number: give --label-column once")
        super().__init__(file, (("label",), ("labels",), names.NUMBERS), ())
        self._column, self._parse = NumberColumn(file, self.label), parse

    def likely(self, candidates: list[Column]) -> list[Column]:
        return [column for column in candidates if column.holds_numbers]

    def targets(self, record: Record) -> tuple[tuple[str, ...], Any]:
        self.check_labelled(record)
        value = self._value(record)
        if self._is_called_total(record):
            where = self.table.where(record.line)
            totals = self.file.once("totals", self.label, self._totals)
            if totals.get(where):
                raise Unlabelled(f"{where} is the total or the mean of the rows above it")
            if where in totals:
                self.table.warn(f"{where} looks like a total. If it is one, remove it.")
        return (), value

    def _value(self, record: Record) -> float:
        return self._parse(self._column.ungrouped(self.label.cell(record)))

    def _is_called_total(self, record: Record) -> bool:
        cells = (self.text.cell(record), record.values[0]) if type(record.values) is list else ()
        return any(len(c) < 15 and _TOTALS.fullmatch(names.plain(c)) for c in map(str, cells))

    def _totals(self) -> dict[str, bool]:
        """Where a row is called a total, whether it is the sum or the mean of those above it."""
        found, total, count = {}, 0.0, 0
        for record in self.file.again():
            with suppress(BadRow):
                value = self._value(record)
                if count > 1 and self._is_called_total(record):
                    close = (math.isclose(value, x, rel_tol=0.005) for x in (total, total / count))
                    found[f"{self.table.unit} {record.line}"] = is_total = any(close)
                    if is_total:
                        continue
                total, count = total + value, count + 1
        return found


def _is_index(column: Column) -> bool:
    """Whether a column numbers the rows, in order or as a shuffled data frame's index does."""
    cells = list(map(str, column.filled))
    if len(cells) > 3 and cells in (
        [str(n + start) for n in range(len(cells))] for start in (0, 1)
    ):
        return True
    untitled = column.key == 0 and not column.title and any(column.table.titles.values())
    distinct = len(set(cells)) == len(cells) and all(map(str.isdecimal, cells))
    return distinct and bool(untitled or _INDEX.fullmatch(column.title))
