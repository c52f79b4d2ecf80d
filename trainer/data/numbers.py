"""Numbers in a column, whichever of `.` and `,` marks their decimals."""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

from trainer.data.columns import OpenFile
from trainer.data.table import BadRow, Column

_LARGEST_FLOAT32 = 3.4e38
_AMBIGUOUS = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([., '’])\d{3}(?:\1\d{3})*(?:(?!\1)([.,])\d+)?")
_DECIMAL = re.compile(r"[-+]?\d*([.,])\d+(?:[eE][-+]?\d+)?")
_OTHER = {".": ",", ",": "."}


def number(cell: Any) -> float:
    text = _text(cell) if isinstance(cell, str | int | float | Decimal) else ""
    try:
        value = float(text.replace(",", ".").replace("_", " "))
    except ValueError:
        value = math.nan
    if not abs(value) < _LARGEST_FLOAT32:
        raise BadRow(f"the label {cell!r:.40} is not a finite number")
    return value


class NumberColumn:
    """Decides once for a column whether `1.200` and `1,200` have thousands or decimals."""

    def __init__(self, file: OpenFile, column: Column) -> None:
        self._file, self._column, self._sampled = file, column, _marks(column.sample)
        if len(self._sampled) == 1:
            file.input["decimal_mark"] = min(self._sampled)

    def ungrouped(self, cell: Any) -> Any:
        """The cell without the marks between its thousands."""
        grouped = _GROUPED.fullmatch(text := _text(cell)) if isinstance(cell, str) else None
        if grouped is None:
            return cell
        thousands = not _AMBIGUOUS.fullmatch(text) or grouped[1] != self._decimal_mark(text)
        return text.replace(grouped[1], "") if thousands else text

    def _decimal_mark(self, text: str) -> str:
        file = self._file
        if len(self._all_marks) == 1:
            return file.input.setdefault("decimal_mark", min(self._all_marks))
        if file.read.decimal_mark:
            return file.read.decimal_mark
        trained = file.trained.decimal_mark if file.trained else None
        mark = trained or file.assumed_mark or ("," if "," in text else ".")
        if self._all_marks or not trained:
            file.doubt(
                "--decimal-mark",
                f"the mark in {text} may be for thousands or decimals, and the other rows do not "
                "tell. Say which marks decimals: --decimal-mark . or --decimal-mark ,",
            )
        if not self._all_marks:
            file.assumed_mark = mark
        return mark

    @property
    def _all_marks(self) -> set[str]:
        file, column = self._file, self._column
        return self._sampled or file.once("marks", column, lambda: _marks(file.whole(column)))


def _marks(cells: Iterable[Any]) -> set[str]:
    """The decimal marks of the cells that leave no doubt."""
    found = set()
    for text in (_text(cell) for cell in cells if isinstance(cell, str)):
        if _AMBIGUOUS.fullmatch(text):
            continue
        if grouped := _GROUPED.fullmatch(text):
            found.add(grouped[2] or _OTHER.get(grouped[1], ""))
        elif decimal := _DECIMAL.fullmatch(text):
            found.add(decimal[1])
    return found - {""}


def _text(cell: Any) -> str:
    return unicodedata.normalize("NFKC", str(cell)).strip().replace("\u2212", "-")
