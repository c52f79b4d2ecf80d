"""JSON Lines, JSON arrays, and the CAIL layout: one document a line, as a list of records."""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Iterator
from typing import Any

from trainer.data.readers.text import HEAD, Lines, TextFile
from trainer.data.table import LONGEST_RECORD, Record, Table, keyed
from trainer.errors import UsageError

DEEPEST_NESTING = 100
_DECODER = json.JSONDecoder(strict=False)  # A raw tab inside a string does no harm.
_OPENING = re.compile(r"""\s*(\[\s*)*\{\s*["'}]|\s*\[\s*\[\s*["\[\]]|\s*\[\s*\n\s*["\]]""")
_REMARKS = re.compile(r"\A(\s*(//|#|```).*\n)+")  # Not JSON, but then the error should say so.
_SPACE = re.compile(r"[ \t\r\n]*")
_WRAPPERS = ("data", "rows", "records", "items", "examples")
_WRAPPED = re.compile(
    r'\s*\{(\s*"(?!text")\w+"\s*:\s*("[^"]*"|[\d.]+)\s*,)*\s*"data"\s*:\s*\[\s*\{'
)
_TOO_DEEP = f"the JSON is nested deeper than the limit of {DEEPEST_NESTING} levels"


def is_json(head: str) -> bool:
    """Whether a file is JSON, and not text that starts with a bracket, as `[NAME] said` does."""
    lines = _first_lines(head)
    whole = sum(bool(_OPENING.match(line) and _value(line)) for line in lines)
    if _OPENING.match(_REMARKS.sub("", head)) or whole * 2 >= len(lines):
        return True
    if not re.match(r'\s*\[\s*["\]]', head):
        return False
    return isinstance(_value(lines[0]), list) or lines[0].endswith(",") or len(lines[0]) > HEAD / 2


def read(text: TextFile) -> Table:
    first, *later = lines = _first_lines(text.head)
    wrapped = bool(_WRAPPED.match(text.head)) and not (later and _value(first))
    if wrapped or not _is_one_value_a_line(lines):
        return keyed("JSON", _Scanner(text).records(wrapped))
    cut = text.cut(lambda lines, count: _by_line(itertools.islice(lines, count)))
    table = keyed("JSON Lines", _by_line(text.lines()), cut=cut)
    if any(record.document for record in table.sample):
        table.form = "JSON Lines, one document a line"
    return table


def _first_lines(head: str) -> list[str]:
    return [line.strip() for line in re.split(r"\n\s*", head.strip(), maxsplit=8)[:8]]


def _is_one_value_a_line(lines: list[str]) -> bool:
    """Whether the file is JSON Lines. If the first line is broken, the next ones decide."""
    first, later = lines[0], [_value(line) for line in lines[1:]]
    if first.startswith("["):
        whole = _value(first) is not None and bool(later)
        return whole or (first != "[" and any(isinstance(value, list) for value in later[:1]))
    if first.startswith("{") and _value(first) is None:
        return first != "{" and (not later or isinstance(later[0], dict))
    return True


def _value(line: str) -> Any:
    try:
        return _DECODER.decode(line)
    except (ValueError, RecursionError):
        return None


def _by_line(lines: Lines) -> Iterator[Record]:
    for number, line in lines:
        try:
            value = _DECODER.decode(line)
        except (ValueError, RecursionError) as error:
            if line.strip():
                yield Record(number, None, _fault(error))
        else:
            yield from _records(value, line, number, 0, number)


def _records(value: Any, source: str, line: int, item: int, document: int) -> list[Record]:
    if source.count("[") + source.count("{") > DEEPEST_NESTING and _is_too_deep(value):
        return [Record(line, None, _TOO_DEEP, item)]
    if type(value) is dict and type(value.get("text")) is str:
        return [Record(line, value, None, item)]
    if isinstance(value, list):
        return [_record(member, line, at, document) for at, member in enumerate(value, 1)]
    members = isinstance(value, dict) and (_unwrapped(value) or _data_frame(value))
    return [_record(each, line, at) for at, each in enumerate(members or (), 1)] or [
        _record(value, line, item)
    ]


def _record(value: Any, line: int, item: int, document: int | None = None) -> Record:
    if isinstance(value, dict):
        return Record(line, value, None, item, document)
    return Record(line, None, f'{value!r:.40} is not an object such as {{"text": "…"}}', item)


def _unwrapped(value: dict[str, Any]) -> list[Any] | None:
    """The records of `{"data": [{…}, …]}`."""
    for members in () if "text" in value else map(value.get, _WRAPPERS):
        if isinstance(members, list) and members and isinstance(members[0], dict):
            return members
    return None


def _data_frame(value: dict[str, Any]) -> list[Any] | None:
    """The records of pandas' `to_json`, whose `orient` is columns, index or split."""
    if not isinstance(next(iter(value.values()), None), dict | list):
        return None
    if value.keys() - {"index"} == {"columns", "data"}:
        titles, rows = value["columns"], value["data"]
        if all(type(each) is list for each in (titles, rows)) and {*map(type, rows)} == {list}:
            return [dict(zip(map(str, titles), row, strict=False)) for row in rows]
    first, *others = parts = list(value.values())
    if not all(isinstance(part, dict) and part.keys() == first.keys() for part in parts):
        return None
    numbered = all(map(str.isdecimal, first))
    # Unnamed columns are numbered as rows are. The rows are then those of which there are more.
    if all(map(str.isdecimal, value)) and not (numbered and len(first) >= len(value)):
        return parts
    if others or numbered:
        return [{title: column[index] for title, column in value.items()} for index in first]
    return None


def _is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(DEEPEST_NESTING):
        inside = (part.values() if isinstance(part, dict) else part for part in level)
        level = [x for part in inside for x in part if isinstance(x, dict | list)]
        if not level:
            return False
    return True


def _fault(error: Exception, column: bool = True) -> str:
    if isinstance(error, RecursionError):
        return _TOO_DEEP
    if not isinstance(error, json.JSONDecodeError):
        return "not valid JSON: a number has thousands of digits"
    cause = error.msg.removesuffix(" at").removesuffix(" starting")
    where = f" at character {error.colno}" if column else ""
    return f"not valid JSON: {cause[0].lower()}{cause[1:]}{where}"


class _Scanner:
    """Walks JSON of any layout and size, holding one member of the outer array at a time."""

    def __init__(self, text: TextFile) -> None:
        self._text, self._blocks = text, text.blocks()
        self._buffer, self._at, self._line = "", 0, 1

    def records(self, wrapped: bool) -> Iterator[Record]:
        count = 0
        while opening := self._next_character():
            several = opening == "[" or wrapped
            members = (
                self._wrapped() if wrapped else self._members() if several else [self._value()]
            )
            previous = 1
            for index, (value, source, line) in enumerate(members, 1):
                count += 1
                member = {"text": value} if isinstance(value, str) else value
                item = index if several and line == previous else 0
                yield from _records(member, source, line, item, count)
                previous = line

    def _wrapped(self) -> Iterator[tuple[Any, str, int]]:
        """The members of `{"data": […]}`, which as a whole may be over the limit for one record."""
        self._expect("{")
        for _ in self._entries("}", "object"):
            key, _, _ = self._value()
            self._expect(":")
            if self._next_character() == "[" and key == "data":
                yield from self._members()
            else:
                self._value()

    def _members(self) -> Iterator[tuple[Any, str, int]]:
        self._expect("[")
        return (self._value() for _ in self._entries("]", "array"))

    def _entries(self, closing: str, kind: str) -> Iterator[None]:
        """Stop at each entry of an open array or object, for the caller to read it."""
        while self._next_character() != closing:
            yield
            following = self._next_character()
            if following == ",":
                self._at += 1
            elif following != closing:
                ended = f"the file ends inside the {kind}"
                cause = f"expecting ',' or '{closing}'" if following else ended
                raise self._broken(self._line, f"not valid JSON: {cause}")
        self._at += 1

    def _expect(self, character: str) -> None:
        if self._next_character() != character:
            raise self._broken(self._line, f"not valid JSON: expecting '{character}'")
        self._at += 1

    def _value(self) -> tuple[Any, str, int]:
        while True:
            try:
                value, end = _DECODER.raw_decode(self._buffer, self._at)
            except json.JSONDecodeError as error:
                cut = error.msg.startswith("Unterminated") or len(self._buffer) - error.pos < 16
                if cut and self._read_more():
                    continue
                line = self._line + self._buffer.count("\n", self._at, error.pos)
                raise self._broken(line, _fault(error, column=False)) from None
            except (ValueError, RecursionError) as error:
                raise self._broken(self._line, _fault(error)) from None
            if end - self._at > LONGEST_RECORD:
                raise self._text.too_long(self._line)
            found = value, self._buffer[self._at : end], self._line
            self._advance(end)
            return found

    def _next_character(self) -> str:
        """Skip white space and look at what follows; "" at the end."""
        while True:
            self._advance(_SPACE.match(self._buffer, self._at).end())  # type: ignore[union-attr]
            if self._at < len(self._buffer) or not self._read_more():
                return self._buffer[self._at : self._at + 1]

    def _advance(self, to: int) -> None:
        self._line += self._buffer.count("\n", self._at, to)
        self._at = to

    def _read_more(self) -> bool:
        if len(self._buffer) - self._at > LONGEST_RECORD:
            raise self._text.too_long(self._line)
        if block := next(self._blocks, ""):
            self._buffer, self._at = self._buffer[self._at :] + block, 0
        return bool(block)

    def _broken(self, line: int, cause: str) -> UsageError:
        return UsageError(
            f"{self._text.name}, line {line}: {cause}. "
            "Correct it there: the rest of the file cannot be read past it."
        )
