"""Rows of cells, from a delimited file or a sheet: where the header is, and which rows fit it."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from trainer import console
from trainer.data import names
from trainer.data.readers import data_frames
from trainer.data.readers.records import MOST_TITLE_ROWS, Key, Record, Table, peek
from trainer.data.settings import ReadSettings


def table(form: str, rows: Iterator[Record], read: ReadSettings, unit: str = "line") -> Table:
    """A table from non-blank rows of cells. A sheet (`unit` "row") omits trailing empty cells."""
    first, rows = peek(rows)
    sound = [row for row in first if not row.problem]
    header = None if read.header is False else named_header(sound, read)
    changed = False
    if header is None and read.header is not False:
        certain = bool(read.header) or bool(_flagged(read))
        unnamed = _unnamed_header(sound, certain)
        header = data_frames.header(sound) or unnamed
        changed = header != unnamed
        if header and not certain:
            form += f" ({unit} {header.line} is taken for its header; see --no-header)"
    if header is None:
        titles = [""] * (usual_width(sound) if unit == "line" else _widest(sound))
        form += " without a header"
    else:
        titles = ["" if cell is None else str(cell).strip() for cell in header.values]
        if data_frames.counts_columns(header.values) and not read.header:
            titles = [""] * len(titles)  # A number in a flag is still a column's place.
        above = sum(row.line < header.line for row in first)
        form += f" with {console.count(above, unit)} above the header" if above else ""
        if unit != "line":
            titles += [""] * (_widest(sound) - len(titles))
    sample = list(_fitted(iter(sound), header, titles, unit))
    columns: dict[Key, str] = dict(enumerate(titles))
    sample = [row for row in sample if not row.problem]
    found = Table(form, columns, sample, _fitted(rows, header, titles, unit), unit)
    if changed:
        found.file_findings.changed("the first row is now read as the header")
    if header is None and read.header is None and len(columns) == 1:
        warn_of_header(found, [str(cell) for cell in found.sampled(0)])
    return found


def named_header(rows: Sequence[Record], read: ReadSettings) -> Record | None:
    """The row near the top with the most column names that are usual, or given by a flag."""
    flagged = _flagged(read)
    best, most, widest = None, 0, 0
    for index, row in enumerate(rows[:MOST_TITLE_ROWS]):
        cells = {at: names.plain(cell) for at, cell in enumerate(row.values) if cell is not None}
        known = [at for at, cell in cells.items() if cell in names.KNOWN or cell in flagged]
        filled = _filled(row)
        if len(known) == 1 and cells[known[0]] not in flagged:
            below = rows[index + 1 :]
            if filled <= widest or index > len(below) or _is_chance(row, known[0], below):
                known = []
        if len(known) > most:
            best, most = row, len(known)
        widest = max(widest, filled)
    return best


def may_be_title(text: str) -> bool:
    return names.words(text) <= 2 and not re.search(r"[.?!。？！]\s*$", text)


def warn_of_header(found: Table, texts: Sequence[str]) -> None:
    """For a single column that is read without a header, though its first text is like one."""
    if len(texts) > 2 and may_be_title(texts[0]) and min(map(names.words, texts[1:])) > 2:
        found.file_findings.warn(
            f"{texts[0]!r:.40} is read as a text. If it is a header, add --header."
        )


def below_titles(rows: Sequence[Record]) -> list[Record]:
    """From the first row with more than one filled cell."""
    return list(itertools.dropwhile(lambda row: not row.problem and _filled(row) < 2, rows))


def usual_width(rows: Sequence[Record]) -> int:
    widths = Counter(len(row.values) for row in rows if not row.problem)
    return max(widths, key=lambda width: (widths[width], width > 1), default=0)


def is_blank(cells: Sequence[Any]) -> bool:
    return all(map(names.is_blank, cells))


def _is_chance(row: Record, at: int, below: Sequence[Record]) -> bool:
    """Whether a row's one usual name is a title, or a label such as "question"."""
    if max(map(names.words, row.values)) > 4 or _recurs(row, at, below):
        return True
    if _filled(row) == 1:
        return sum(_filled(other) > 1 for other in below) * 2 > len(below)
    if names.plain(row.values[at]) not in names.TEXT[1] + names.MAYBE_TEXT:
        return False
    inside = sum(names.words(cell) for other in below for cell in other.values[at : at + 1])
    return inside * 3 < sum(names.words(cell) for other in below for cell in other.values)


def _unnamed_header(rows: Sequence[Record], certain: bool) -> Record | None:
    """The first full row, if it is unlike the rows below it."""
    if not rows:
        return None
    usual = Counter(map(_filled, rows)).most_common(1)[0][0]
    index = next(index for index, row in enumerate(rows) if _filled(row) >= min(usual, 2))
    row, below = rows[index], rows[index + 1 :]
    if certain:
        return row
    cells = {at: cell for at, cell in enumerate(row.values) if not names.is_blank(cell)}
    if not below or any(
        not names.may_be_name(cells[at]) or _recurs(row, at, below) for at in cells
    ):
        return None
    for at, cell in cells.items():
        column = [other.values[at] for other in below if at < len(other.values)]
        column = [value for value in column if not names.is_blank(value)]
        numbers = all(map(names.is_numeric, column))
        parts = {part for value in column for part in re.split("[,;|]", str(value))}
        classes = len(parts) * 3 <= len(column) and cell not in parts
        prose = names.words(cell) == 1 and all(names.words(value) > 2 for value in column)
        if column and (numbers or classes or prose):
            return row
    return None


def _fitted(
    rows: Iterator[Record], header: Record | None, titles: list[str], unit: str
) -> Iterator[Record]:
    width = len(titles)
    needed = max((at + 1 for at, title in enumerate(titles) if title), default=width)
    expected = "the header has" if header else "other rows have"
    for row in rows:
        cells = row.values
        if header and row.line <= header.line:
            continue
        if row.problem:
            yield row
        elif header and cells == header.values and width > 1:
            yield Record(row.line, None, "it repeats the header")
        elif len(cells) == width:
            yield row
        elif unit != "line" or (len(cells) >= needed and is_blank(cells[width:])):
            yield row._replace(values=(cells + [""] * width)[:width])
        else:
            fix = "; a text with the delimiter in it needs quotes" if len(cells) > width else ""
            found = console.count(len(cells), "column")
            problem = f"it has {found} and {expected} {width}{fix}"
            yield row._replace(values=None, problem=problem, cells=tuple(cells))


def _flagged(read: ReadSettings) -> set[str]:
    return {names.plain(name) for _, name in read.columns if not name.isdigit()}


def _filled(row: Record) -> int:
    return sum(not names.is_blank(cell) for cell in row.values)


def _widest(rows: Sequence[Record]) -> int:
    return max((len(row.values) for row in rows), default=0)


def _recurs(row: Record, at: int, below: Sequence[Record]) -> bool:
    cell = row.values[at : at + 1]
    return any(other.values[at : at + 1] == cell and other.values != row.values for other in below)
