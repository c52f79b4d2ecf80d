"""From a cell, however its labels are written, to label names or a number."""

from __future__ import annotations

import ast
import math
import re
import unicodedata
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from trainer.data.readers.text import UNDECODABLE, TextFile
from trainer.data.sources import Source
from trainer.errors import UsageError
from trainer.settings import suggestion

LONGEST_LABEL = 1000  # characters
_SEPARATORS = {",": "[,，]", ";": "[;；]", "|": r"\|", "、": "、"}
_BINARY = dict.fromkeys(["1", "true", "yes", "y", "x", "是"], True)
_BINARY |= dict.fromkeys(["0", "false", "no", "n", "", "否"], False)
_WHOLE = re.compile(r"(-?\d+)\.0+")
_SHEET_ERROR = re.compile(r"#(N/A|REF!|VALUE!|DIV/0!|NAME\?|NUM!|NULL!)")
_SURROGATE = re.compile("[\ud800-\udfff]")
_MEMBER = r"(?:'[^']*'|\d+)"
_LARGEST_FLOAT32 = 3.4e38


class BadRow(Exception):
    """One row cannot be used. The message is the cause, without the place."""

    def __init__(self, cause: str, line: int | None = None) -> None:
        super().__init__(cause)
        self.line = line  # where it is not the row's first


@dataclass(frozen=True)
class Labelling:
    """What is known of the labels before a file is read."""

    known: tuple[str, ...] = ()
    closed: bool = False  # any other label makes a bad row
    numbered: bool = False  # a number that is no label's name stands for a place in `known`
    single: bool = False  # each row must have exactly one


class LabelParser:
    """Reads the label cells of one file."""

    def __init__(self, labelling: Labelling, separator: str | None) -> None:
        self._labelling, self._known = labelling, frozenset(labelling.known)
        self._separator = separator
        self._numbered = labelling.numbered and not any(map(str.isdecimal, labelling.known))
        self._separators_seen: set[str] = set()
        self._remembered: dict[Any, tuple[str, ...]] = {}
        self._used_numbers = False

    @property
    def remark(self) -> str:
        """What to add to a description of the file's columns, once its cells are read."""
        known = self._labelling.known
        return f"; numbers stand for labels (0 is {known[0]!r})" if self._used_numbers else ""

    def names(self, cell: Any) -> tuple[str, ...]:
        key = cell if isinstance(cell, str) else (repr(cell),)
        found = self._remembered.get(key)
        if found is None:
            found = self.checked(self._parts(cell))
            if len(self._remembered) < 20_000:
                self._remembered[key] = found
        return found

    def whole(self, cell: Any) -> str | None:
        """The one label that a cell names, without splitting it; None for an empty cell."""
        key = cell if isinstance(cell, str) else (repr(cell),)
        found = self._remembered.get(key) or self.checked([tidy(cell)])
        if not found:
            return None
        if len(self._remembered) < 20_000:
            self._remembered[key] = found
        return found[0]

    def checked(self, parts: Iterable[str]) -> tuple[str, ...]:
        found = tuple(dict.fromkeys(self._resolved(part) for part in parts if part))
        if self._labelling.single and len(found) != 1:
            have = f"the labels {listed(found)}" if found else "no label"
            raise BadRow(f"it has {have}; this task takes exactly one (see --task multilabel)")
        return found

    def _parts(self, cell: Any) -> list[str]:
        if isinstance(cell, dict):
            return [tidy(name) for name, value in cell.items() if is_on(name, value)]
        parts = [tidy(part) for part in cell] if isinstance(cell, list) else self._split(tidy(cell))
        if len(set(parts)) < len(parts) and set(parts) <= {"0", "1"}:
            known = self._labelling.known
            if len(parts) != len(known) or len(parts) == 2:
                raise BadRow(
                    f"its labels look like a multi-hot vector of {len(parts)} entries; list the "
                    "labels by name, or give --labels with a name for each of three or more entries"
                )
            return [name for name, part in zip(known, parts, strict=True) if part == "1"]
        return parts

    def _split(self, text: str) -> list[str]:
        if text in self._known or self._separator == "none":
            return [text]
        if text.startswith("[") and text.endswith("]"):
            if (members := literal_list(text)) is not None:
                return [tidy(member) for member in members]
            if not self._labelling.single and text.count("[") == 1:
                text = text[1:-1]
        if self._separator is not None:
            pattern = r"\s+" if self._separator == "space" else re.escape(self._separator)
            return [tidy(part) for part in re.split(pattern, text)]
        if self._labelling.single and not self._labelling.closed:
            return [text]
        for pattern in (*_SEPARATORS.values(), r"\s+") if self._known else ():
            parts = [tidy(part) for part in re.split(pattern, text) if part.strip()]
            if all(part in self._known or self._is_place(part) for part in parts):
                return parts
        if self._labelling.single:
            return [text]
        if re.fullmatch(r"\d+( +\d+)+", text):
            return text.split()
        found = [mark for mark, pattern in _SEPARATORS.items() if re.search(pattern, text)]
        if len(marks := self._separators_seen.union(found)) > 1:
            raise BadRow(
                f"the labels hold both {' and '.join(map(repr, sorted(marks)))}; say which stands "
                "between labels with --label-separator"
            )
        self._separators_seen = marks
        return [tidy(part) for part in re.split(_SEPARATORS[found[0]], text)] if found else [text]

    def _is_place(self, name: str) -> bool:
        return self._numbered and name.isdecimal() and len(name) < 10

    def _resolved(self, name: str) -> str:
        known = self._labelling.known
        if name in self._known:
            return name
        if self._is_place(name) and int(name) < len(known):
            self._used_numbers = True
            return known[int(name)]
        if UNDECODABLE in name:
            raise BadRow("a label has bytes that are not in the file's encoding (see --encoding)")
        if _SHEET_ERROR.fullmatch(name) or _SURROGATE.search(name):
            raise BadRow(f"{name!r} is an error value, not a label")
        if len(name) > LONGEST_LABEL:
            raise BadRow(f"a label is over the limit of {LONGEST_LABEL:,} characters")
        if not self._labelling.closed:
            return name
        if self._is_place(name):
            raise BadRow(f"there is no label {name}: --labels numbers them 0 to {len(known) - 1}")
        alike = [other for other in known if other.casefold() == name.casefold()]
        hint = f" Did you mean {alike[0]}?" if alike else suggestion(name, known)
        raise BadRow(f"the label {name!r} is not in --labels.{hint}")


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


def number(cell: Any) -> float:
    text = ""
    if isinstance(cell, str | int | float | Decimal):
        text = unicodedata.normalize("NFKC", str(cell)).strip().replace("\u2212", "-")
    if re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", text):
        raise BadRow(f"the comma in {text} may mark thousands or decimals; write it without one")
    try:
        value = float(text.replace(",", ".").replace("_", " "))
    except ValueError:
        value = math.nan
    if not abs(value) < _LARGEST_FLOAT32:
        raise BadRow(f"the label {cell!r:.40} is not a finite number")
    return value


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
    return ", ".join(shown[:most]) + rest


def literal_list(text: str) -> Sequence[Any] | None:
    """Parse a list as JSON, Python or NumPy prints it. None for any other text."""
    if re.fullmatch(rf"\[\s*(?:{_MEMBER}\s+)+{_MEMBER}\s*\]", text):  # NumPy leaves out commas.
        text = f"[{','.join(re.findall(_MEMBER, text))}]"
    try:
        with warnings.catch_warnings(action="ignore"):
            value = ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None
    return value if isinstance(value, list) else None
