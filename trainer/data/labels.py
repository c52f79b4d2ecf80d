"""Label names: their spelling and order, and the file that lists them."""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from trainer.data.readers.text import UNDECODABLE, TextFile
from trainer.data.sources import Source
from trainer.data.table import BadRow
from trainer.errors import UsageError
from trainer.text.cleaning import printable

LONGEST_LABEL = 1000  # characters
_BINARY = dict.fromkeys(["1", "true", "yes", "y", "x", "是"], True)
_BINARY |= dict.fromkeys(["0", "false", "no", "n", "", "否"], False)
_WHOLE = re.compile(r"(-?\d+)\.0+")


@dataclass(frozen=True)
class Labelling:
    """What is known of the labels before a file is read."""

    known: tuple[str, ...] = ()
    closed: bool = False  # any other label makes a bad row
    numbered: bool = False  # a number that is no label's name stands for a place in `known`
    single: bool = False  # each row must have exactly one


def tidy(cell: Any) -> str:
    """One spelling for what spreadsheets and data frames write in several: `3`, ` 3 `, `3.0`."""
    if isinstance(cell, bool):
        return str(cell).lower()
    if isinstance(cell, list | dict) or (isinstance(cell, float) and not math.isfinite(cell)):
        raise BadRow(f"{cell!r:.40} is not a label")
    if isinstance(cell, bytes):
        cell = cell.decode(errors="trainer.mark")
    text = "" if cell is None else unicodedata.normalize("NFC", str(cell)).replace("\xa0", " ")
    whole = _WHOLE.fullmatch(text := text.strip())
    return whole[1] if whole else text


def binary(cell: Any) -> bool | None:
    """What a cell of a 0/1 column says, or None if it is no such cell."""
    try:
        return _BINARY.get(tidy(cell).lower())
    except BadRow:
        return None


def is_on(label: str, cell: Any) -> bool:
    on = _BINARY.get(cell) if isinstance(cell, str) else None
    if on is None and (on := binary(cell)) is None:
        raise BadRow(f"{label!r} is {cell!r:.40}, not 0 or 1")
    return on


def read_names(source: Source, encoding: str | None) -> tuple[str, ...]:
    """Read a file of label names, one a line."""
    lines: dict[str, int] = {}
    with source.open() as file:
        for line, text in TextFile(source.name, file, encoding).lines():
            name = tidy(text)
            if name in lines:
                raise UsageError(
                    f"{source.name}, line {line}: {name!r} is on line {lines[name]} too. "
                    "List each label once."
                )
            if UNDECODABLE in name or len(name) > LONGEST_LABEL:
                raise UsageError(
                    f"{source.name}, line {line} is no label name. Write one a line, in UTF-8."
                )
            if name:
                lines[name] = line
    if not lines:
        raise UsageError(f"{source.name} is empty. Write one label name a line.")
    return tuple(lines)


def ordered(names: Iterable[str]) -> tuple[str, ...]:
    """Sorted as people would: DV2 before DV10."""

    def key(name: str) -> tuple[list[Any], str]:
        parts = re.split(r"(\d+)", name)
        return [int(part) if at % 2 else part for at, part in enumerate(parts)], name

    return tuple(sorted(names, key=key))


def listed(names: Iterable[str], most: int = 12) -> str:
    shown = list(names)
    rest = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return printable(", ".join(shown[:most])) + rest


def joined(names: Iterable[str]) -> dict[str, str]:
    """The labels that are made of other labels, each with the mark between those."""
    known, found = dict.fromkeys(names), dict[str, str]()
    for name in known:
        for mark in dict.fromkeys(re.findall(r"[^\w\s.-]+", name) + re.findall(r"\s", name)):
            parts = [part.strip() for part in name.split(mark)]
            if all(part in known for part in parts):
                found.setdefault(name, mark)
    return found
