"""Files in, rows out. A row that cannot be used is reported, never dropped in silence."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Protocol

from trainer import console
from trainer.data import labels, readers
from trainer.data.labels import BadRow
from trainer.data.readers.records import Record, Table, place
from trainer.data.settings import ReadSettings
from trainer.data.sources import Source
from trainer.errors import UsageError
from trainer.text.cleaning import clean

_SHOWN = 10
_KEPT = 1000  # bad rows; without --skip-bad-rows, reading stops there


class Row(NamedTuple):
    text: str
    pair: str | None = None
    id: Any = None  # as the file has it, and fit for JSON
    labels: tuple[str, ...] = ()
    extra: Any = None  # whatever else its task's schema has read, such as a number to predict
    group: str | None = None
    file: int = 0
    line: int = 0
    item: int = 0


class RowMaker(Protocol):
    """Makes rows from the records of one file."""

    @property
    def declared_labels(self) -> Sequence[str]:
        """The labels that the file has, whether or not any row has them."""

    def make(self, record: Record) -> list[Row]:
        """Raises `BadRow` for a record that cannot be used."""

    def describe(self) -> str:
        """Which columns it reads, and how, in words."""


class RowSchema(Protocol):
    """The part of `schema.Schema` that reading files needs."""

    BY_WORD: ClassVar[bool]

    @property
    def labelled(self) -> bool: ...

    def row_maker(
        self, file: int, name: str, table: Table, read: ReadSettings, keep_empty: bool
    ) -> RowMaker: ...


@dataclass
class Findings:
    """What reading found. It holds no path, so it stays true for a cached copy of the rows."""

    layouts: list[str] = field(default_factory=list)  # for each file, in words
    units: list[str] = field(default_factory=list)  # for each file: "line" or "row"
    declared: list[str] = field(default_factory=list)  # labels that have a 0/1 column
    bad_count: int = 0
    bad: list[tuple[int, int, int, str]] = field(default_factory=list)  # file, line, item, cause

    def bad_rows(self, paths: Sequence[str]) -> list[str]:
        return [
            f"{place(paths[file], self.units[file], line, item)}: {cause}"
            for file, line, item, cause in self.bad
        ]

    def listing(self, paths: Sequence[str]) -> str:
        more = [f"and {self.bad_count - _SHOWN:,} more"] if self.bad_count > _SHOWN else []
        return "".join(f"\n  {line}" for line in self.bad_rows(paths)[:_SHOWN] + more)

    def say_layouts(self, paths: Sequence[str]) -> None:
        for layout in dict.fromkeys(self.layouts):
            alike = [path for path, own in zip(paths, self.layouts, strict=False) if own == layout]
            console.say(f"{labels.listed(alike, 2)}: {layout}")

    def say_skipped(self, paths: Sequence[str]) -> None:
        if self.bad_count:
            console.warn(
                f"skipped {console.count(self.bad_count, 'bad row')}:{self.listing(paths)}"
            )


def read_rows(
    sources: Sequence[Source],
    read: ReadSettings,
    schema: RowSchema,
    findings: Findings,
    keep_empty: bool = False,
) -> Iterator[Row]:
    """The rows of the files, in order. With `keep_empty`, null texts and blank lines count."""
    if not schema.labelled:
        read = dataclasses.replace(read, label_column=())
    if read.conll and not schema.BY_WORD:
        raise UsageError("--conll is for --task tag and its models. Remove it.")
    for file, source in enumerate(sources):
        with readers.open_table(source, read, schema.labelled, schema.BY_WORD) as table:
            yield from _file_rows(file, source.name, table, read, schema, findings, keep_empty)
    if findings.bad_count and not read.skip_bad_rows:
        how_many = console.count(findings.bad_count, "bad row")
        raise UsageError(
            f"{'at least ' * (findings.bad_count >= _KEPT)}{how_many}:"
            f"{findings.listing([source.name for source in sources])}\n"
            "Correct the data, or go on without such rows by --skip-bad-rows."
        )


def given_texts(texts: Sequence[str], pairs: Sequence[str | None]) -> Iterator[Row]:
    """Rows of the texts that a Python caller gives, cleaned as those of a file are."""
    for text, pair in zip(texts, pairs, strict=True):
        yield Row(clean(text), pair and clean(pair))


def batches(rows: Iterator[Row], most_rows: int, most_characters: int) -> Iterator[list[Row]]:
    batch, size = [], 0
    for row in rows:
        batch.append(row)
        size += len(row.text) + len(row.pair or "")
        if len(batch) == most_rows or size > most_characters:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _file_rows(
    file: int,
    name: str,
    table: Table,
    read: ReadSettings,
    schema: RowSchema,
    findings: Findings,
    keep_empty: bool,
) -> Iterator[Row]:
    findings.units.append(table.unit)
    findings.layouts.append("no rows")
    maker = schema.row_maker(file, name, table, read, keep_empty) if table.sample else None
    if maker:
        findings.declared += maker.declared_labels
        findings.layouts[-1] = f"{table.form}; {maker.describe()}"
    for record in table.records:
        try:
            if record.problem or maker is None:
                raise BadRow(record.problem or "too many bad rows come before it")
            rows = maker.make(record)
        except BadRow as error:
            findings.bad_count += 1
            if len(findings.bad) < _KEPT:
                findings.bad.append((file, error.line or record.line, record.item, str(error)))
            if findings.bad_count >= _KEPT and not read.skip_bad_rows:
                return
            continue
        if read.skip_bad_rows or not findings.bad_count:
            yield from (row for row in rows if row.text or keep_empty or not table.plain)
    if maker:  # By now it also knows how the labels were written.
        findings.layouts[-1] = f"{table.form}; {maker.describe()}"
