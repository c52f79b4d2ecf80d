"""Excel workbooks. Formulas give the values that were last saved with them."""

from __future__ import annotations

import itertools
import warnings
import zipfile
from collections.abc import Iterator
from typing import IO, Any

from trainer.data import names
from trainer.data.readers import extras, grid
from trainer.data.readers.records import Record, Table
from trainer.data.settings import ReadSettings
from trainer.errors import UsageError

LARGEST_WORKBOOK = 2_000_000_000  # bytes once unpacked; a workbook's strings are held in memory


def read(name: str, file: IO[bytes], read: ReadSettings) -> Table:
    file = extras.seekable(file)
    with extras.explained(name, "xlsx"), warnings.catch_warnings(action="ignore"):
        _check_archive(name, zipfile.ZipFile(file))
        openpyxl = extras.library("openpyxl", "xlsx", name)
        sheets = openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets
        sheet = _chosen(name, sheets, read)
        form = f"xlsx, sheet {sheet.title!r}" if len(sheets) > 1 else "xlsx"
        return grid.table(form, _rows(name, sheet), read, unit="row")


def _check_archive(name: str, archive: zipfile.ZipFile) -> None:
    if not any(member.startswith("xl/") for member in archive.namelist()):
        raise UsageError(
            f"{name} is a zip archive but no xlsx workbook. Unpack it, or save as CSV."
        )
    if sum(member.file_size for member in archive.infolist()) > LARGEST_WORKBOOK:
        raise UsageError(
            f"{name} unpacks to more than the limit of {LARGEST_WORKBOOK:,} bytes. Save it as CSV."
        )


def _chosen(name: str, sheets: list[Any], read: ReadSettings) -> Any:
    if read.sheet is not None:
        fitting = [sheet for sheet in sheets if names.plain(sheet.title) == names.plain(read.sheet)]
        problem = f"has no sheet {read.sheet!r}"
    else:
        visible = [sheet for sheet in sheets if sheet.sheet_state == "visible"]
        tops = {sheet: list(itertools.islice(_rows(name, sheet), 50)) for sheet in visible}
        fitting = [sheet for sheet, top in tops.items() if grid.named_header(top, read)]
        fitting = fitting or [sheet for sheet, top in tops.items() if top] or sheets[:1]
        problem = "has several sheets that may hold the rows"
    if len(fitting) != 1:
        titles = ", ".join(sheet.title for sheet in sheets)
        raise UsageError(f"{name} {problem}. Choose with --sheet; the sheets are {titles}.")
    return fitting[0]


def _rows(name: str, sheet: Any) -> Iterator[Record]:
    with extras.explained(name, "xlsx"):
        sheet.reset_dimensions()  # Some writers declare a size that would cut rows off.
        above = 0
        for number, row in enumerate(sheet.iter_rows(values_only=True), 1):
            cells = ["" if cell is None else cell for cell in row]
            while cells and names.is_blank(cells[-1]):
                cells.pop()
            if cells:
                yield Record(number, cells, empty_above=number - above - 1)
                above = number
