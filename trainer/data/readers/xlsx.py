"""Excel workbooks, with each cell as the user sees it. A formula has its last saved value."""

from __future__ import annotations

import itertools
import re
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from typing import IO, Any

from trainer.data import names
from trainer.data.readers import binary, header
from trainer.data.settings import ReadSettings
from trainer.data.table import Record, Table
from trainer.errors import UsageError
from trainer.machine import packages

MAGIC = b"PK\x03\x04"
LARGEST_WORKBOOK = 2_000_000_000  # bytes once unpacked; a workbook's strings are held in memory
_MERGED = re.compile(rb'mergeCell ref="([A-Z]+)(\d+):[A-Z]+(\d+)"')
_CONTROL = re.compile("_x(00[01][0-9A-Fa-f])_")  # how XML holds a carriage return and its kin
_DIGITS = re.compile(r"0[0 \\-]*0")  # a format such as 000000 or 00000-0000


def read(name: str, file: IO[bytes], read: ReadSettings) -> Table:
    file = binary.seekable(file)
    with binary.explained(name, "xlsx"), warnings.catch_warnings(action="ignore"):
        _check_archive(name, zipfile.ZipFile(file))
        packages.require(f"reading {name}", "xlsx", "openpyxl")
        import openpyxl

        sheets = openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets
        sheet = _chosen(name, sheets, read)
        form = f"xlsx, sheet {sheet.title!r}" if len(sheets) > 1 else "xlsx"
        return header.table(form, _rows(name, sheet, _merged(sheet)), read, unit="row")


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
        tops = {sheet: list(itertools.islice(_rows(name, sheet, {}), 50)) for sheet in visible}
        found = {sheet: header.find(top, read) for sheet, top in tops.items() if top}
        fitting = [sheet for sheet, top in found.items() if top and top.usual_names]
        fitting = fitting or list(found) or sheets[:1]
        problem = "has several sheets that may hold the rows"
    if len(fitting) != 1:
        advice = f"Choose with --sheet; the sheets are {', '.join(each.title for each in sheets)}."
        raise UsageError(f"{name} {problem}. {advice}{read.aside('--sheet')}")
    return fitting[0]


def _merged(sheet: Any) -> dict[int, dict[int, int]]:
    """The last row of each merged cell, by its first row and its column from 0."""
    from openpyxl.utils import column_index_from_string

    found: dict[int, dict[int, int]] = defaultdict(dict)
    with sheet._get_source() as xml:  # openpyxl tells of them only if it holds every cell.
        tail = b""
        while block := xml.read(1 << 20):
            for letters, first, last in _MERGED.findall(tail + block):
                found[int(first)][column_index_from_string(letters.decode()) - 1] = int(last)
            tail = block[-64:]
    return found


def _rows(name: str, sheet: Any, merged: dict[int, dict[int, int]]) -> Iterator[Record]:
    with binary.explained(name, "xlsx"):
        sheet.reset_dimensions()  # Some writers declare a size that would cut rows off.
        above, spanning = 0, dict[int, tuple[int, Any]]()  # by column: the last row, and the value
        for number, row in enumerate(sheet.iter_rows(), 1):
            cells = {at: shown for at, cell in enumerate(row) if (shown := _shown(cell)) != ""}
            if all(map(names.is_blank, cells.values())):
                continue
            spanning |= {
                at: (last, cells.get(at, "")) for at, last in merged.get(number, {}).items()
            }
            cells |= {at: value for at, (last, value) in spanning.items() if number <= last}
            width = 1 + max(at for at, cell in cells.items() if not names.is_blank(cell))
            values = [cells.get(at, "") for at in range(width)]
            yield Record(number, values, empty_above=number - above - 1)
            above = number


def _shown(cell: Any) -> Any:
    value = "" if cell.value is None else cell.value
    if isinstance(value, str):
        return _CONTROL.sub(lambda found: chr(int(found[1], 16)), value)
    if type(value) is int and value >= 0 and _DIGITS.fullmatch(form := cell.number_format):
        digits = str(value).zfill(places := form.count("0"))
        parts = digits[: 1 - places], *digits[1 - places :]
        return form.replace("\\", "").replace("0", "{}").format(*parts)
    return value
