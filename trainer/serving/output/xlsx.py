"""An Excel workbook with one sheet, in which a text is never a formula."""

from __future__ import annotations

import datetime
import decimal
import re
import tempfile
from collections.abc import Iterable
from typing import Any, BinaryIO, NoReturn

from trainer.errors import UsageError
from trainer.machine import packages
from trainer.serving.output.base import Sheet
from trainer.serving.output.block import Columns, Line, merged
from trainer.serving.output.values import as_text
from trainer.storage import disk

MOST_ROWS, MOST_COLUMNS, LONGEST_TEXT = 1_048_575, 16_384, 32_767  # The header is one more row.
_DIGITS = 15  # that Excel keeps of a number
# What XML cannot hold is written as _x001B_, so the underscore of a text like that is escaped too.
_ESCAPED = re.compile("[\0-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4})")


class Xlsx(Sheet):
    HAS_LIMITS = True

    def require(self, feature: str) -> None:
        packages.require(feature, "xlsx", "openpyxl")

    def check(self, line: Line, number: int, data: str) -> None:
        if number > MOST_ROWS:
            _refuse(f"{data} has more than the {MOST_ROWS:,} rows that fit in a sheet")
        _check_width(len(line))
        for column, value in line.items():
            if _is_text(value) and len(_stored(value).encode("utf-16-le")) > 2 * LONGEST_TEXT:
                _refuse(
                    f"{data}, row {number:,} of the data: {column!r} has more than the "
                    f"{LONGEST_TEXT:,} characters that fit in a cell"
                )

    def write(self, file: BinaryIO, chunks: Iterable[Columns]) -> None:
        import openpyxl

        def cell(value: Any) -> Any:
            if not _is_text(value):
                return value
            if not (text := _stored(value)):
                return None
            made = openpyxl.cell.WriteOnlyCell(sheet, text)
            made.data_type = "s"  # openpyxl takes =A1 for a formula, and #N/A for an error.
            if text[0] in "=+-@":
                made.quotePrefix = True  # It stays text when someone edits the cell.
            return made

        header = merged(chunks)
        for number, row in enumerate(self.rows(chunks, header, lambda value: value), 1):
            self.check(dict(zip(header, row, strict=True)), number, "the output")
        book = openpyxl.Workbook(write_only=True)
        sheet = book.create_sheet("predictions")
        sheet.freeze_panes = "A2"
        with disk.filling(tempfile.gettempdir()):  # That is where openpyxl keeps the rows.
            sheet.append(list(map(cell, header)))
            for row in self.rows(chunks, header, cell):
                sheet.append(row)
        book.save(file)


def _is_text(value: Any) -> bool:
    """False for what Excel can hold as a number, a truth value or a date."""
    if isinstance(value, float):
        return not abs(value) < 1e308
    if isinstance(value, int | decimal.Decimal):
        return len(decimal.Decimal(value).as_tuple().digits) > _DIGITS
    if isinstance(value, datetime.date | datetime.time):
        return getattr(value, "tzinfo", None) is not None or getattr(value, "year", 1900) < 1900
    return not isinstance(value, datetime.timedelta)


def _stored(value: Any) -> str:
    return _ESCAPED.sub(lambda found: f"_x{ord(found[0]):04X}_", as_text(value))


def _check_width(columns: int) -> None:
    if columns > MOST_COLUMNS:
        _refuse(f"the output has {columns:,} columns, and {MOST_COLUMNS:,} fit in a sheet")


def _refuse(cause: str) -> NoReturn:
    raise UsageError(f"{cause} of xlsx. Give --output the extension .csv, .parquet or .jsonl.")
