"""The schemas of rows that are a text or a pair: with labels, one label, a number, or nothing."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from trainer.data import labels, numbers
from trainer.data.columns import OpenFile
from trainer.data.labels import Labelling
from trainer.data.ragged import Arrays
from trainer.data.reader import Reader, Row
from trainer.data.schema import AuditDetails, Schema
from trainer.data.settings import ReadSettings
from trainer.data.split import Split
from trainer.data.table import BadRow
from trainer.errors import UsageError
from trainer.tasks.head_match import with_earlier_labels
from trainer.tasks.rows import LabelReader, NumberReader

__all__ = ["BadRow", "LabelSet", "Number", "OneLabel", "Texts"]


@dataclass(frozen=True)
class Texts(Schema):
    """Texts with no label."""


@dataclass(frozen=True)
class LabelSet(Schema):
    """Any number of named labels for each row. `Split.targets` is multi-hot."""

    HOLDS = "any number of labels"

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

    def reader(self, file: OpenFile) -> Reader:
        return LabelReader(file, self.labelling) if self.labelled else Reader(file)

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

    labelling: Labelling = field(default_factory=lambda: Labelling(single=True))

    def _check_enough(self, known: Sequence[str], path: str) -> None:
        if len(known) < 2:
            raise UsageError(
                f"{path} has the one label {known[0]!r}, and a classifier needs two or more. "
                "Check the data, or --label-column."
            )


@dataclass(frozen=True)
class Number(Schema):
    """One number for each row. `Split.targets` is float32 [rows, 1]."""

    HOLDS = "a number"

    labelled: bool = True

    def parse(self, cell: Any) -> float:
        """The number in a label's cell. Raises `BadRow`, which is reported with file and line."""
        return numbers.number(cell)

    def reader(self, file: OpenFile) -> Reader:
        return NumberReader(file, self.parse) if self.labelled else Reader(file)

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
