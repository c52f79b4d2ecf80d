"""What every source becomes: records with their places in the file, seen through columns."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from trainer.data import names, printed

SAMPLE = 1000  # The form of a file and the role of its columns are judged from so many records.
LONGEST_RECORD = 16_000_000  # characters
_BATCH = 256  # records

Key = str | int


class BadRow(Exception):
    """One row cannot be used. The message is the cause, without the place."""

    def __init__(self, cause: str, line: int | None = None) -> None:
        super().__init__(cause)
        self.line = line  # where it is not the row's first


class Unlabelled(BadRow):
    """A sound row that nobody labelled. It is counted and left out. The message is the sign."""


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


class Batch:
    """Records that follow each other, by column. `Column.cells` gives the values of one."""

    def __init__(self, records: list[Record]) -> None:
        self.records = records
        self.lines = [record.line for record in records]
        self.values = [record.values for record in records]
        # Whether each is sound, and is no more than its place and its values.
        self.is_plain = {record[2:] for record in records} == {Record(0, None)[2:]}


class Part(NamedTuple):
    """Some of a file's records. Their lines count from its start."""

    records: Iterator[Record]
    lines: int = 0
    lines_before: Callable[[], int] = int  # It may have to read all that comes before.


Change = Callable[[Iterator[Record]], Iterator[Record]]
Cut = Callable[[int, int, int], Part]  # from a part's index, their count, and `Table.top`


@dataclass(eq=False)
class Column:
    """A table's column, or a path into one. Its first cells tell what type of value it holds."""

    table: Table
    key: Key
    title: str  # "" without a header
    path: Sequence[str] = ()

    def __str__(self) -> str:
        return repr(self.title) if self.title else f"column {self.key}"

    def cell(self, record: Record) -> Any:
        try:
            value = record.values[self.key]
        except KeyError:
            raise BadRow(f"it has no {self.key!r}") from None
        return _at(value, self.path) if self.path else value

    def get(self, record: Record) -> Any:
        """None where the record lacks it."""
        absent = type(record.values) is dict and self.key not in record.values
        return None if absent else self.cell(record)

    def cells(self, batch: Batch) -> list[Any]:
        """As `get` gives them, for a batch of sound records."""
        if type(batch.values[0]) is dict:
            found = [values.get(self.key) for values in batch.values]
        else:
            found = list(map(operator.itemgetter(self.key), batch.values))
        return [_at(cell, self.path) for cell in found] if self.path else found

    @cached_property
    def name(self) -> str:
        return names.plain(self.title)

    @property
    def as_flag(self) -> str:
        return self.title or str(self.key)

    @cached_property
    def sample(self) -> list[Any]:
        return list(map(self.get, self.table.sample))

    @cached_property
    def filled(self) -> list[Any]:
        return [cell for cell in self.sample if not names.is_blank(cell)]

    @cached_property
    def values(self) -> list[Any]:
        """The sample, with the lists and objects that were printed into its cells."""
        return list(map(printed.unpacked, self.sample))

    @cached_property
    def members(self) -> list[Any]:
        """The values, with each list's members in its place."""
        return [m for value in self.values for m in (value if type(value) is list else [value])]

    @property
    def words(self) -> int:
        return sum(map(names.words, self.sample))

    @property
    def holds_lists(self) -> bool:
        return names.mostly([isinstance(value, list) for value in self.values])

    @property
    def holds_numbers(self) -> bool:
        return names.mostly(list(map(names.is_numeric, self.filled)))


@dataclass
class Table:
    form: str  # for people: "CSV", "JSON Lines"
    titles: dict[Key, str]  # of each key of `Record.values`
    sample: list[Record]  # the first sound records, which `records` yields as well
    records: Iterator[Record]
    unit: str = "line"  # what `Record.line` counts
    plain: bool = False  # one text a line, so a blank line is a record too
    by_word: bool = False  # one word a line, so each value is a list
    classes: dict[Key, tuple[str, ...]] = field(default_factory=dict)  # name a column's integers
    types: dict[str, Any] = field(default_factory=dict)  # Arrow's, if the file declares them
    warnings: list[str] = field(default_factory=list)
    cut: Cut | None = None  # if the file can be entered in the middle
    top: int = 0  # the last line that is above the records, such as that of a header
    lines_before: Callable[[], int] = int  # if `records` are those of a part

    @cached_property
    def columns(self) -> list[Column]:
        return [Column(self, key, title) for key, title in self.titles.items()]

    def batches(self) -> Iterator[Batch]:
        """The records. A short sample shows that they are huge, or few, so batches are small."""
        size = max(1, _BATCH * len(self.sample) // SAMPLE)
        while records := list(itertools.islice(self.records, size)):
            yield Batch(records)

    def find(self, word: str) -> list[Column]:
        """What a flag's value stands for: a name, a number, or a path such as `data.text`."""
        columns, (head, *path) = self.columns, word.split(".")
        found = [column for column in columns if column.title == word]
        found = found or [column for column in columns if column.name == names.plain(word)]
        if not found and word.isdecimal():
            return columns[int(word) : int(word) + 1]
        inner = (Column(self, each.key, word, path) for each in columns if each.title == head)
        return found or [each for each in inner if any(cell is not None for cell in each.sample)]

    def where(self, line: int) -> str:
        """A record's line in the whole file, for a message."""
        return f"{self.unit} {self.lines_before() + line}"

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)

    def reshaped(self, form: str, records: Iterator[Record], unit: str | None = None) -> Table:
        """Other records that were made from these."""
        table = keyed(form, records, unit or self.unit)
        table.warnings = self.warnings
        return table


def peek(records: Iterator[Record]) -> tuple[list[Record], Iterator[Record]]:
    """The sound ones among the first records, fewer where they are huge; and all the records."""
    first, size = [], 0
    for record in records:
        first.append(record)
        size += len(str(record.values))
        if len(first) == SAMPLE or size > LONGEST_RECORD:
            break
    return [record for record in first if not record.problem], itertools.chain(first, records)


def keyed(
    form: str, records: Iterator[Record], unit: str = "line", cut: Cut | None = None
) -> Table:
    """A table of records that are dicts."""
    sample, records = peek(records)
    titles = {key: key for each in sample for key in each.values}
    return Table(form, titles, sample, records, unit, cut=cut)


def changed(cut: Cut | None, change: Change) -> Cut | None:
    """The same parts, with their records changed."""

    def part(index: int, count: int, top: int) -> Part:
        assert cut
        found = cut(index, count, top)
        return found._replace(records=change(found.records))

    return cut and part


def share(total: int, index: int, count: int) -> range:
    return range(total * index // count, total * (index + 1) // count)


def place(name: str, unit: str, line: int, item: int = 0) -> str:
    return f"{name}, {unit} {line}" + (f", item {item}" if item else "")


def _at(value: Any, path: Sequence[str]) -> Any:
    """A number picks from a list. A name is looked up in an object, or in each of a list."""
    if not path:
        return value
    value = printed.unpacked(value)
    if isinstance(value, dict):
        return _at(value.get(path[0]), path[1:])
    if not isinstance(value, list):
        return None
    if path[0].isdecimal():
        return _at(value[int(path[0])], path[1:]) if int(path[0]) < len(value) else None
    found = (_at(member, path) for member in value)
    return [x for each in found for x in (each if type(each) is list else [each]) if x is not None]
