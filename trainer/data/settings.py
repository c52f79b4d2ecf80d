"""Which files to read, and how."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum

from trainer.settings import setting


class LabelKind(Enum):
    """What a task expects each row to be labelled with."""

    SET = "any number of labels"
    ONE = "exactly one label"


@dataclass(frozen=True)
class ReadSettings:
    """Shared by every command that reads rows."""

    TITLE = "Columns"

    text_column: str | None = setting(
        None, "the text's column: a name, or a number from 0", metavar="COLUMN"
    )
    pair_column: str | None = setting(None, "the column of a second text", metavar="COLUMN")
    label_column: tuple[str, ...] = setting(
        (), "the labels' column; repeat it for one 0/1 column for each label", metavar="COLUMN"
    )


@dataclass(frozen=True)
class DataSettings:
    TITLE = "Data"

    train: str | None = setting(None, "the rows to learn from", metavar="FILE", path=True)
    dev: str | None = setting(
        None, "the rows that choose the best model", metavar="FILE", path=True
    )
    test: str | None = setting(None, "rows scored once, at the end", metavar="FILE", path=True)
    labels: str | None = setting(None, "the label names, one a line", metavar="FILE", path=True)
    max_length: int = setting(128, "tokens kept of each text, [CLS] and [SEP] included", at_least=3)
