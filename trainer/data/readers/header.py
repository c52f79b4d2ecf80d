"""Rows of cells, from a delimited file or a sheet: where the header is, and which rows fit it."""

from __future__ import annotations

import functools
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from trainer import console
from trainer.data import names
from trainer.data.settings import ReadSettings
from trainer.data.table import Cut, Record, Table, changed, peek

_MOST_TITLE_ROWS = 20


class Header(NamedTuple):
    """A row, and the evidence that it names the cells below it, the strongest first."""

    usual_names: int  # its cells that are usual names of columns, or that a flag gives
    of_a_frame: bool  # blank above an index, or counting its columns, as pandas and R write it
    unlike_the_rest: bool
    row: Record

    @property
    def strength(self) -> int:
        if self.usual_names:
            return 2 + self.usual_names
        return 2 if self.of_a_frame else int(self.unlike_the_rest)


def find(rows: Sequence[Record], read: ReadSettings, guess: bool = True) -> Header | None:
    """The first of the top rows with the best evidence. Without `guess`, the weakest is none."""
    flagged, found = _flagged(read), list[Header]()
    usual = names.KNOWN | flagged
    full = min(2, Counter(map(filled, rows)).most_common(1)[0][0]) if rows else 0
    widest, above_data = 0, True
    for at, row in enumerate(rows[:_MOST_TITLE_ROWS]):
        below, width, indented = rows[at + 1 :], filled(row), names.is_blank(row.values[0])
        known = [place for place, cell in enumerate(row.values) if names.plain(cell) in usual]
        if len(known) == 1 and names.plain(row.values[known[0]]) not in flagged:
            is_sure = width > widest and at <= len(below) and not _is_chance(row, known[0], below)
            known = known if is_sure else []
        # Further down, a row with no index cell is data: a sheet of one column may hold a "0".
        of_a_frame = above_data and (indented or not at) and _heads_a_frame(row, below, not at)
        is_first = guess and widest < full <= width
        unlike = is_first and bool(read.header or flagged or _is_unlike(row, below))
        found.append(Header(len(known), of_a_frame, unlike, row))
        widest, above_data = max(widest, width), above_data and (indented or width == 1)
    best = max(found, key=lambda header: header.strength, default=None)
    return best if best and best.strength else None


def table(
    form: str,
    rows: Iterator[Record],
    read: ReadSettings,
    unit: str = "line",
    cut: Cut | None = None,
) -> Table:
    """A table from non-blank rows of cells. A sheet (`unit` "row") omits trailing empty cells."""
    sound, rows = peek(rows)
    header = None if read.header is False else find(sound, read)
    widest = max((len(row.values) for row in sound), default=0)
    if header is None:
        titles = [""] * (usual_width(sound) if unit == "line" else widest)
        form += " without a header"
    else:
        top = header.row
        if not (header.usual_names or read.header or _flagged(read)):
            form += f" ({unit} {top.line} is taken for its header; see --no-header)"
        titles = [str(cell).strip() for cell in top.values]
        if _counts_columns(top.values) and not read.header:
            titles = [""] * len(titles)  # A number in a flag is still a column's place.
        titles += [""] * (widest - len(titles)) * (unit != "line")
        if above := sum(1 for _ in itertools.takewhile(lambda row: row is not top, rows)):
            form += f" with {console.count(above, unit)} above the header"
    fit = functools.partial(_fitted, header=header and header.row.values, titles=titles, unit=unit)
    found = Table(form, dict(enumerate(titles)), *peek(fit(rows)), unit, cut=changed(cut, fit))
    found.top = header.row.line if header else 0
    if header is None and len(titles) == 1:
        warn_of_title(found, list(map(str, found.columns[0].sample)), read)
    return found


def may_be_title(text: str) -> bool:
    return names.words(text) <= 2 and not re.search(r"[.?!。？！]\s*$", text)


def warn_of_title(table: Table, texts: Sequence[str], read: ReadSettings) -> None:
    """For a single column that is read without a header, though its first text is like one."""
    is_odd = len(texts) > 2 and may_be_title(texts[0]) and min(map(names.words, texts[1:])) > 2
    if is_odd and read.header is None:
        advice = f"If it is a header, add --header.{read.aside('--header')}"
        table.warn(f"{texts[0]!r:.40} is read as a text. {advice}")


def usual_width(rows: Sequence[Record]) -> int:
    widths = Counter(len(row.values) for row in rows if not row.problem)
    return max(widths, key=lambda width: (widths[width], width > 1), default=0)


def filled(row: Record) -> int:
    return sum(not names.is_blank(cell) for cell in row.values)


def _is_chance(row: Record, at: int, below: Sequence[Record]) -> bool:
    """Whether a row's one usual name is a title, or a label such as "question"."""
    if max(map(names.words, row.values)) > 4 or _recurs(row, at, below):
        return True
    if filled(row) == 1:
        return sum(filled(other) > 1 for other in below) * 2 > len(below)
    if names.plain(row.values[at]) not in names.TEXT[1] + names.MAYBE_TEXT:
        return False
    inside = sum(map(names.words, _column(below, at)))
    return inside * 3 < sum(names.words(cell) for other in below for cell in other.values)


def _heads_a_frame(row: Record, below: Sequence[Record], is_first: bool) -> bool:
    width = _width(row.values)
    titles = list(itertools.dropwhile(names.is_blank, row.values[:width]))
    levels = width - len(titles)  # of the index
    if _counts_columns(titles):
        names_them = any(names.words(cell) for other in below for cell in other.values[levels:])
    else:
        names_them = levels > 0 and all(map(names.may_be_name, titles))
    if not names_them or any(map(names.is_blank, titles)):
        return False
    if not names.mostly([_width(other.values) <= width for other in below]):
        return False
    if not levels:
        return True
    index = [" ".join(map(str, other.values[:levels])).strip() for other in below]
    # Ids are distinct, as labels are not, and have a digit, as a second header's cell has not.
    are_ids = len(set(index)) == len(index) and all(re.search(r"\d", cell) for cell in index)
    usual = is_first and all(names.plain(title) in names.KNOWN for title in titles)
    short = names.mostly([bool(cell) and names.words(cell) <= levels for cell in index])
    return short and (are_ids or usual)


def _is_unlike(row: Record, below: Sequence[Record]) -> bool:
    """Whether all its cells could be names, and one stands over numbers, classes or prose."""
    cells = {at: cell for at, cell in enumerate(row.values) if not names.is_blank(cell)}
    if any(not names.may_be_name(cells[at]) or _recurs(row, at, below) for at in cells):
        return False
    for at, cell in cells.items():
        column = _column(below, at)
        parts = {part for value in column for part in re.split("[,;|]", str(value))}
        classes = len(parts) * 3 <= len(column) and cell not in parts
        prose = names.words(cell) == 1 and all(names.words(value) > 2 for value in column)
        if column and (classes or prose or all(map(names.is_numeric, column))):
            return True
    return False


def _fitted(
    rows: Iterator[Record], header: list[Any] | None, titles: list[str], unit: str
) -> Iterator[Record]:
    width, needed = len(titles), _width(titles) or len(titles)
    for row in rows:
        cells = row.values
        if width > 1 and header and cells == header:
            yield Record(row.line, None, "it repeats the header")
        elif row.problem or len(cells) == width:
            yield row
        elif unit != "line" or (len(cells) >= needed and _width(cells) <= width):
            yield row._replace(values=(cells + [""] * width)[:width])
        else:
            expected = f"{'the header has' if header else 'other rows have'} {width}"
            fix = "; a text with the delimiter in it needs quotes" if len(cells) > width else ""
            problem = f"it has {console.count(len(cells), 'column')} and {expected}{fix}"
            yield row._replace(values=None, problem=problem, cells=tuple(cells))


def _flagged(read: ReadSettings) -> set[str]:
    return {names.plain(name) for _, name in read.columns if not name.isdigit()}


def _counts_columns(cells: Sequence[Any]) -> bool:
    """Whether the filled cells are 0, 1, 2 and so on."""
    numbers = [str(cell).strip() for cell in cells if not names.is_blank(cell)]
    return bool(numbers) and numbers == [str(at) for at in range(len(numbers))]


def _width(cells: Sequence[Any]) -> int:
    """Without the blank cells at the end."""
    return max((at for at, cell in enumerate(cells, 1) if not names.is_blank(cell)), default=0)


def _column(rows: Sequence[Record], at: int) -> list[Any]:
    return [cell for row in rows for cell in row.values[at : at + 1] if not names.is_blank(cell)]


def _recurs(row: Record, at: int, below: Sequence[Record]) -> bool:
    cell = row.values[at : at + 1]
    return any(other.values[at : at + 1] == cell and other.values != row.values for other in below)
