"""What every reader gives: records of raw values, with their places in the file."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

SAMPLE = 1000  # The form of a file and the role of its columns are judged from so many records.
LONGEST_RECORD = 16_000_000  # characters
DEEPEST_NESTING = 100

Key = str | int


class Record(NamedTuple):
    line: int
    values: Any  # a dict by name or a list by position; None where there is a `problem`
    problem: str | None = None
    item: int = 0  # from 1 where a line holds several records
    document: int | None = None  # the same for the records of one document
    lines: tuple[int, ...] = ()  # of each word, where a record is a sentence in CoNLL columns
    id: str | None = None  # what a comment above such a sentence calls it


@dataclass
class Table:
    form: str  # for people: "CSV", "JSON Lines"
    columns: dict[Key, str]  # the name of each key of `Record.values`; "" without a header
    sample: list[Record]  # the first sound records, which `records` yields as well
    records: Iterator[Record]
    unit: str = "line"  # what `Record.line` counts
    plain: bool = False  # one text a line, so a blank line is a record too
    by_word: bool = False  # one word a line, so each value is a list


def peek(records: Iterator[Record]) -> tuple[list[Record], Iterator[Record]]:
    """The first records, fewer where they are huge, and all the records."""
    first, size = [], 0
    for record in records:
        first.append(record)
        size += len(str(record.values))
        if len(first) == SAMPLE or size > LONGEST_RECORD:
            break
    return first, itertools.chain(first, records)


def keyed(form: str, records: Iterator[Record], unit: str = "line") -> Table:
    """A table of records that are dicts."""
    first, records = peek(records)
    sample = [record for record in first if not record.problem]
    columns: dict[Key, str] = {key: key for record in sample for key in record.values}
    return Table(form, columns, sample, records, unit)


def place(name: str, unit: str, line: int, item: int = 0) -> str:
    return f"{name}, {unit} {line}" + (f", item {item}" if item else "")
