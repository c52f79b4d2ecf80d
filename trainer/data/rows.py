"""Files in, rows out. A row that cannot be used is reported, never dropped in silence."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Protocol

from trainer import console
from trainer.data import cells, labels, names, readers
from trainer.data.columns import Unassigned
from trainer.data.labels import BadRow, Unlabelled
from trainer.data.readers.records import FileFindings, Key, Record, Table, place
from trainer.data.remembered import Input
from trainer.data.settings import ReadSettings
from trainer.data.sources import Source
from trainer.errors import UsageError
from trainer.text.cleaning import clean, printable

_SHOWN = 10
_KEPT = 1000  # bad rows; without --skip-bad-rows, reading stops there
_FEWEST_OF_A_CLASS = 3  # bad rows; a rarer label is taken for a slip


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
    cells: dict[str, Any] | None = None  # all the values of its record, if they were asked for


class RowMaker(Protocol):
    """Makes rows from the records of one file."""

    @property
    def declared_labels(self) -> Sequence[str]:
        """The labels that the file has, whether or not any row has them."""

    def make(self, record: Record) -> list[Row]:
        """Raises `BadRow` for a record that cannot be used."""

    def labels_of_bad(self, record: Record) -> Sequence[str]:
        """The labels that a bad row would have had, as far as they can be told."""

    def describe(self) -> str:
        """Which columns it reads, and how, in words."""

    def finish(self) -> None:
        """Called after the last record, to add to its table's findings."""


class RowSchema(Protocol):
    """The part of `schema.Schema` that reading files needs."""

    BY_WORD: ClassVar[bool]

    @property
    def labelled(self) -> bool: ...

    @property
    def trained_on(self) -> Input | None: ...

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
    unlabelled: dict[str, int] = field(default_factory=dict)  # rows left out, by what marks them
    warnings: list[tuple[int, str]] = field(default_factory=list)  # file, message
    changes: list[str] = field(default_factory=list)  # how version 1 read the files otherwise
    input: dict[str, Any] = field(default_factory=dict)  # of the first file: `remembered.Input`

    @property
    def left_out(self) -> int:
        return self.bad_count + sum(self.unlabelled.values())

    def bad_rows(self, paths: Sequence[str]) -> list[str]:
        return [
            f"{place(paths[file], self.units[file], line, item)}: {printable(cause)}"
            for file, line, item, cause in self.bad
        ]

    def listing(self, paths: Sequence[str]) -> str:
        more = [f"and {self.bad_count - _SHOWN:,} more"] if self.bad_count > _SHOWN else []
        return "".join(f"\n  {line}" for line in self.bad_rows(paths)[:_SHOWN] + more)

    def say_layouts(self, paths: Sequence[str]) -> None:
        for layout in dict.fromkeys(self.layouts):
            alike = [path for path, own in zip(paths, self.layouts, strict=False) if own == layout]
            console.say(f"{labels.listed(alike, 2)}: {layout}")

    def say_warnings(self, paths: Sequence[str]) -> None:
        for message in dict.fromkeys(message for _, message in self.warnings):
            alike = [paths[file] for file, own in self.warnings if own == message]
            console.warn(f"{labels.listed(alike, 2)}: {message}")
        for sign, rows in self.unlabelled.items():
            left_out = console.count(rows, "unlabelled row")
            console.warn(f"{labels.listed(paths, 2)}: left out {left_out} ({sign}).")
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
    keep_cells: bool = False,
) -> Iterator[Row]:
    """The rows of the files, in order. With `keep_empty`, null texts and blank lines count."""
    kept, lost = Counter[str | None](), Counter[str]()  # rows by label; under None, all rows
    by_file: dict[str, FileFindings] = {}
    spellings: dict[Key, dict[str, str]] = {}
    for file, source in enumerate(sources):
        with opened(file, source, read, schema, keep_empty) as (table, maker):
            table.spellings = spellings
            for row, record in _file_rows(file, table, maker, read, findings, keep_empty, lost):
                kept.update((None, *row.labels))
                if read.skip_bad_rows or not findings.bad_count:
                    yield row._replace(cells=cells.by_name(table, record)) if keep_cells else row
            by_file[source.name] = table.file_findings
    if findings.bad_count:
        _check_bad_rows(sources, read, findings, kept, lost)
    _check_decimal_marks(by_file)
    for (name, found), unit in zip(by_file.items(), findings.units, strict=False):
        for line, message in found.doubts.values():
            raise UsageError(f"{place(name, unit, line)}: {printable(message)}")


def _check_bad_rows(
    sources: Sequence[Source],
    read: ReadSettings,
    findings: Findings,
    kept: Counter[str | None],
    lost: Counter[str],
) -> None:
    classes = [name for name, rows in lost.items() if rows >= _FEWEST_OF_A_CLASS and not kept[name]]
    complete = read.skip_bad_rows or findings.bad_count < _KEPT
    if classes and kept and complete:
        advice = (
            f"Correct the data. Skipping these would drop every row of {labels.listed(classes)}; "
            "if that is meant, take those rows out of the file."
        )
    elif read.skip_bad_rows:
        return
    elif kept:
        advice = "Correct the data, or go on without such rows by --skip-bad-rows."
    else:
        advice = "No row could be read. Correct the data, or check --task and the column flags."
    raise UsageError(
        f"{'at least ' * (not complete)}{console.count(findings.bad_count, 'bad row')}:"
        f"{findings.listing([source.name for source in sources])}\n{advice}"
    )


def _check_decimal_marks(by_file: Mapping[str, FileFindings]) -> None:
    """The files of one split hold one column, so none may assume a mark that another rules out."""
    shown = {found.input.get("decimal_mark"): name for name, found in by_file.items()}
    for name, found in by_file.items():
        for mark in shown.keys() - {None, found.assumed_mark} if found.assumed_mark else ():
            raise UsageError(
                f"{name} has numbers whose mark may be for thousands or decimals, and "
                f"{shown[mark]} marks decimals with {mark!r}. Join the files into one, or write "
                "the numbers with no mark between thousands."
            )
        if found.assumed_mark in shown.keys() - {None}:
            found.doubts.pop("--decimal-mark", None)


@contextmanager
def opened(
    file: int, source: Source, read: ReadSettings, schema: RowSchema, keep_empty: bool = False
) -> Iterator[tuple[Table, RowMaker | None]]:
    """A file's table, and the maker of its rows if it has any. Columns are as in training."""
    if read.conll and not schema.BY_WORD:
        raise UsageError("--conll is for --task tag and its models. Remove it.")
    trained = schema.trained_on or Input()
    if not schema.labelled:
        read = dataclasses.replace(read, label_column=())
        trained = dataclasses.replace(trained, labels=())
    with _table(source, read, schema, trained) as table:
        if not table.sample:
            yield table, None
            return
        as_trained = trained.as_flags(read, table)
        maker = schema.row_maker(file, source.name, table, as_trained, keep_empty)
        if as_trained != read:
            with suppress(UsageError):
                unaided = dataclasses.replace(table, file_findings=FileFindings())
                schema.row_maker(file, source.name, unaided, read, keep_empty)
                roles = ("text", "pair", "labels")
                if any(
                    unaided.file_findings.input.get(r) != table.file_findings.input.get(r)
                    for r in roles
                ):
                    table.file_findings.changed("dev's columns are now those of train")
        yield table, maker


def check_flags(source: Source, read: ReadSettings, schema: RowSchema) -> None:
    """Raise if a file lacks a column that a flag names."""
    with readers.open_table(source, read, schema.labelled, schema.BY_WORD) as table:
        for flag, column in read.columns if table.sample else ():
            Unassigned(source.name, table).flagged(flag, column)


@contextmanager
def _table(
    source: Source, read: ReadSettings, schema: RowSchema, trained: Input
) -> Iterator[Table]:
    """Unusual names from training help to find a header or a path, if this file has them."""
    hinted = trained.as_flags(read)
    added = (column for _, column in set(hinted.columns) - set(read.columns))
    if unusual := {*map(names.plain, added)} - names.KNOWN:
        with ExitStack() as stack:
            table = None
            with suppress(UsageError):
                opening = readers.open_table(source, hinted, schema.labelled, schema.BY_WORD)
                table = stack.enter_context(opening)
            if table and unusual & set(map(names.plain, table.columns.values())):
                yield table
                return
    with readers.open_table(source, read, schema.labelled, schema.BY_WORD) as table:
        yield table


def given_texts(texts: Sequence[str], pairs: Sequence[str | None]) -> Iterator[Row]:
    """Rows of the texts that a Python caller gives, cleaned as those of a file are."""
    for text, pair in zip(texts, pairs, strict=True):
        yield Row(clean(text), pair and clean(pair))


def batches(rows: Iterator[Row], most_rows: int, most_characters: int) -> Iterator[list[Row]]:
    batch, size = [], 0
    for row in rows:
        batch.append(row)
        size += len(row.text) + len(row.pair or "") + (len(str(row.cells)) if row.cells else 0)
        if len(batch) == most_rows or size > most_characters:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _file_rows(
    file: int,
    table: Table,
    maker: RowMaker | None,
    read: ReadSettings,
    findings: Findings,
    keep_empty: bool,
    lost: Counter[str],
) -> Iterator[tuple[Row, Record]]:
    """The sound rows, each with its record. `lost` counts the labels of the others."""
    findings.units.append(table.unit)
    findings.layouts.append(f"{table.form}; {maker.describe()}" if maker else "no rows")
    findings.declared += maker.declared_labels if maker else ()
    for record in _with_empty_rows(table) if keep_empty else table.records:
        table.file_findings.line = record.line
        try:
            if record.problem or maker is None:
                raise BadRow(record.problem or "too many bad rows come before it")
            rows = maker.make(record)
        except Unlabelled as sign:
            findings.unlabelled[str(sign)] = findings.unlabelled.get(str(sign), 0) + 1
        except BadRow as error:
            findings.bad_count += 1
            lost.update(maker.labels_of_bad(record) if maker else ())
            if len(findings.bad) < _KEPT:
                findings.bad.append((file, error.line or record.line, record.item, str(error)))
            if findings.bad_count >= _KEPT and not read.skip_bad_rows:
                return
        else:
            yield from ((row, record) for row in rows if row.text or keep_empty or not table.plain)
    if maker:  # By now it also knows how the labels were written.
        maker.finish()
        findings.layouts[-1] = f"{table.form}; {maker.describe()}"
    findings.warnings += [(file, message) for message in table.file_findings.warnings]
    findings.changes += [
        cause for cause in table.file_findings.changes if cause not in findings.changes
    ]
    findings.input = findings.input or table.file_findings.input


def _with_empty_rows(table: Table) -> Iterator[Record]:
    """With a table's empty rows in their places, so that predictions line up with it."""
    for record in table.records:
        for line in range(record.line - record.empty_above, record.line):
            yield Record(line, [""] * len(table.columns))
        yield record
