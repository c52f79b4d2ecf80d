"""What a model remembers of its training file, so that later files are read in the same way."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from trainer import console
from trainer.errors import UsageError

PAIR_FLAGS = "Name its two columns with --text-column and --pair-column."


@dataclass(frozen=True)
class Input:
    """Columns are written as a flag would name them. A model may know none of this."""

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
    by_syllable: bool = False  # whether Korean, Thai and the like were cut into syllables
    published: bool = False  # whether others trained it, so that they spelled its labels
    fitted_length: bool = False  # whether --max-length was fitted to the data, and not chosen

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> Input:
        lists = {
            name: tuple(document.get(name, ())) for name in ("labels", "unused", "label_names")
        }
        return cls(**{**document, **lists})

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
