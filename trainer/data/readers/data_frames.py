"""The headers that pandas and R write by default.

They leave the cell above an index blank, and pandas numbers the columns that have no names.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

from trainer.data import names
from trainer.data.readers.records import MOST_TITLE_ROWS, Record


def header(rows: Sequence[Record]) -> Record | None:
    """Such a header, if the rows begin with one, or with titles and then one."""
    top = list(itertools.takewhile(_may_be_above_data, rows[:-1][:MOST_TITLE_ROWS]))
    for at in reversed(range(len(top))):
        # Further down, a row with no index cell is data: a sheet of one column may hold a "0".
        if (at == 0 or names.is_blank(top[at].values[0])) and _heads(rows, at):
            return top[at]
    return None


def counts_columns(cells: Sequence[Any]) -> bool:
    """Whether the filled cells are 0, 1, 2 and so on."""
    numbers = [str(cell).strip() for cell in cells if not names.is_blank(cell)]
    return bool(numbers) and numbers == [str(at) for at in range(len(numbers))]


def _may_be_above_data(row: Record) -> bool:
    return names.is_blank(row.values[0]) or _width(row) == 1 or counts_columns(row.values)


def _heads(rows: Sequence[Record], at: int) -> bool:
    row, *below = rows[at:]
    width = _width(row)
    titles = list(itertools.dropwhile(names.is_blank, row.values[:width]))
    levels = width - len(titles)
    numbered = counts_columns(titles)
    named = levels > 0 and all(map(names.may_be_name, titles))
    if not (numbered or named) or any(map(names.is_blank, titles)):
        return False
    if not names.mostly([_width(each) <= width for each in below]):
        return False
    if numbered and not any(names.words(cell) for each in below for cell in each.values[levels:]):
        return False
    if not levels:
        return True
    index = list(_index(below, levels))
    if not names.mostly([bool(cell) and names.words(cell) <= levels for cell in index]):
        return False
    usual = at == 0 and all(names.plain(title) in names.KNOWN for title in titles)
    return usual or _are_ids(index)


def _index(rows: Sequence[Record], levels: int) -> Iterator[str]:
    """Each row's first cells. A sheet merges an outer level's repeats, which then read as blank."""
    outer = [""] * (levels - 1)
    for row in rows:
        *cells, inner = (str(cell).strip() for cell in [*row.values, *outer][:levels])
        outer = [cell or above for cell, above in zip(cells, outer, strict=True)]
        yield inner and " ".join([*outer, inner])


def _are_ids(index: list[str]) -> bool:
    """Distinct, as labels are not, and each with a digit, as a second header's cell is not."""
    return len(set(index)) == len(index) and all(re.search(r"\d", cell) for cell in index)


def _width(row: Record) -> int:
    """Without the blank cells at the end."""
    return max((at for at, cell in enumerate(row.values, 1) if not names.is_blank(cell)), default=0)
