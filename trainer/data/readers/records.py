"""What every reader gives: records of raw values, with their places in the file."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from trainer.data.settings import ReadSettings

SAMPLE = 1000  # The form of a file and the role of its columns are judged from so many records.
LONGEST_RECORD = 16_000_000  # characters
DEEPEST_NESTING = 100
MOST_TITLE_ROWS = 20

Key = str | int


class Record(NamedTuple):
    line: int
    values: Any  # a dict by name or a list by position; None where there is a `problem`
    problem: str | None = None
    item: int = 0  # from 1 where a line holds several records
    document: int | None = None  # the same for the records of one document
    lines: tuple[int, ...] = ()  # of each word, where a record is a sentence in CoNLL columns
    id: str | None = None  # what a comment above such a sentence calls it
    unlabelled: str | None = None  # the sign that it was not annotated, if there is one
    rejected: bool = False  # whether an annotator said that its label is wrong
    empty_above: int = 0  # a table's empty rows just above it
    cells: tuple[str, ...] = ()  # those of a row whose `problem` is their number


@dataclass
class FileFindings:
    """What the reader of a file, and the maker of its rows, have to report. No path is in it."""

    warnings: list[str] = field(default_factory=list)
    changes: list[str] = field(default_factory=list)
    input: dict[str, Any] = field(default_factory=dict)  # fields of `remembered.Input`
    # The decimal mark that a number such as 1.200 was read by, where this file does not show it.
    assumed_mark: str | None = None
    # What only a flag can settle, by that flag: the first line that raised it, and the message.
    doubts: dict[str, tuple[int, str]] = field(default_factory=dict)
    line: int = 0  # of the record that is being read

    def doubt(self, flag: str, message: str) -> None:
        """The command will stop, once it has reported any bad rows."""
        self.doubts.setdefault(flag, (self.line, message))

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)

    def changed(self, cause: str) -> None:
        """Note that version 1 read this file otherwise, so that its runs do not resume on it."""
        if cause not in self.changes:
            self.changes.append(cause)


@dataclass
class Table:
    form: str  # for people: "CSV", "JSON Lines"
    columns: dict[Key, str]  # the name of each key of `Record.values`; "" without a header
    sample: list[Record]  # the first sound records, which `records` yields as well
    records: Iterator[Record]
    unit: str = "line"  # what `Record.line` counts
    plain: bool = False  # one text a line, so a blank line is a record too
    by_word: bool = False  # one word a line, so each value is a list
    label_names: dict[Key, tuple[str, ...]] = field(default_factory=dict)  # for a column's integers
    file_findings: FileFindings = field(default_factory=FileFindings)
    read: ReadSettings = field(default_factory=ReadSettings)  # the flags that it was opened with
    # For each column, the first spelling of each case-folded label. A split's files share them.
    spellings: dict[Key, dict[str, str]] = field(default_factory=dict)
    reread: Callable[[], Iterator[Record]] | None = None  # all records, without using up `records`

    def sampled(self, key: Key) -> list[Any]:
        return [cell_of(record.values, key) for record in self.sample]

    def cells(self, key: Key) -> Iterator[Any]:
        """A whole column, for what the sample cannot decide. It reads the file again."""
        records = self.reread() if self.reread else self.sample
        return (cell_of(record.values, key) for record in records if not record.problem)


def cell_of(values: Any, key: Key) -> Any:
    return values.get(key) if isinstance(values, dict) else values[key]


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
