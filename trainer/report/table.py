"""Columns that line up in a terminal, in any script."""

from __future__ import annotations

import unicodedata
from collections.abc import Container, Sequence

from trainer.text.cleaning import printable


def table(rows: Sequence[Sequence[str]], left: Container[int] = (0,)) -> str:
    """Columns are set to the right, but for those in `left`. A row may be short, or empty."""
    cells = [[printable(cell) for cell in row] for row in rows]
    columns = range(max(map(len, cells)))
    widths = [max(width(row[at]) for row in cells if at < len(row)) for at in columns]

    def padded(at: int, cell: str) -> str:
        gap = " " * (widths[at] - width(cell))
        return cell + gap if at in left else gap + cell

    return "\n".join("  ".join(map(padded, columns, row)).rstrip() for row in cells)


def width(text: str) -> int:
    """In columns, of which a Chinese character takes two."""
    visible = (c for c in text if unicodedata.category(c) not in ("Mn", "Me"))
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in visible)
