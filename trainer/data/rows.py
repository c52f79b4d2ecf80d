"""Files in, rows out. A row that cannot be used is reported, never dropped in silence."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Protocol

from trainer import console
from trainer.data import labels, names, numbers
from trainer.data.columns import Columns, OpenFile
from trainer.data.layouts import open_table
from trainer.data.reader import Reader, Row
from trainer.data.remembered import Input
from trainer.data.settings import ReadSettings
from trainer.data.sources import Source
from trainer.data.table import BadRow, Record, Table, Unlabelled, place
from trainer.errors import UsageError
from trainer.text.cleaning import SURROGATE, printable

__all__ = ["Cells", "Findings", "Row", "RowSchema", "batches", "check_flags", "opened", "read_rows"]

_SHOWN = 10
_KEPT = 1000  # bad rows; without --skip-bad-rows, reading stops there
_FEWEST_OF_A_CLASS = 3  # bad rows; a rarer label is taken for a slip


class RowSchema(Protocol):
    """The part of `schema.Schema` that reading files needs."""

    BY_WORD: ClassVar[bool]

    @property
    def labelled(self) -> bool: ...

    @property
    def trained_on(self) -> Input | None: ...

    def reader(self, file: OpenFile) -> Reader: ...


class Cells(dict[str, Any]):
    """A record's own values by column name, which `predict --keep-columns` copies."""

    def __init__(self, table: Table, record: Record) -> None:
        """A column without a name, or with that of an earlier one, is told apart by its number."""
        self.types, values = table.types, record.values
        if isinstance(values, list) and table.unit == "row":  # A sheet's empty cell has no type.
            values = [None if value == "" else value for value in values]
        for key, value in values.items() if isinstance(values, dict) else enumerate(values):
            name = key if isinstance(key, str) else table.titles.get(key)
            name = SURROGATE.sub("\ufffd", name or ("text" if table.plain else f"column_{key}"))
            while name in self:
                name += f"_{key}"
            self[name] = SURROGATE.sub("\ufffd", value) if isinstance(value, str) else value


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
    kept, lost = set[str | None](), Counter[str]()  # the labels of sound and bad rows
    files: list[OpenFile] = []
    for number, source in enumerate(sources):
        with opened(source, read, schema, keep_empty) as (file, reader):
            file.number, file.spellings = number, (files or [file])[0].spellings
            table = file.table
            findings.units.append(table.unit)
            findings.layouts.append(_layout(table, reader))
            for record in _with_empty_rows(table) if keep_empty else table.records:
                file.line = record.line
                for row in _rows_of(record, file, reader, findings, lost):
                    kept.update(row.labels or [None])
                    if (row.text or keep_empty or not table.plain) and (
                        read.skip_bad_rows or not findings.bad_count
                    ):
                        yield row._replace(cells=Cells(table, record)) if keep_cells else row
                if findings.bad_count >= _KEPT and not read.skip_bad_rows:
                    break
            if reader:
                reader.finish()
                findings.declared += reader.declared_labels
        findings.layouts[-1] = _layout(table, reader)  # Now it knows how the labels were written.
        findings.warnings += [(number, message) for message in table.warnings]
        findings.input = findings.input or file.input
        files.append(replace(file, table=Table("", {}, [], iter(()))))  # without its sample
    if findings.bad_count:
        _check_bad_rows(sources, read, findings, kept, lost)
    numbers.settle_marks(files)
    for file, unit in zip(files, findings.units, strict=False):
        for line, message in file.doubts.values():
            raise UsageError(f"{place(file.name, unit, line)}: {printable(message)}")


@contextmanager
def opened(
    source: Source, read: ReadSettings, schema: RowSchema, keep_empty: bool = False
) -> Iterator[tuple[OpenFile, Reader | None]]:
    """A file, and its reader if it has any rows. Columns are as in training, if it has those."""
    if read.conll and not schema.BY_WORD:
        raise UsageError("--conll is for --task tag and its models. Remove it.")
    trained = schema.trained_on or Input()
    if not schema.labelled:
        read, trained = replace(read, label_column=()), replace(trained, labels=())
    flags = _as_trained(read, trained, lambda word: not word.isdecimal())
    added = {names.plain(word) for _, word in set(flags.columns) - set(read.columns)} - names.KNOWN

    def reread() -> Iterator[Record]:
        with open_table(source, flags, schema.labelled, schema.BY_WORD) as again:
            yield from again.records

    with ExitStack() as stack:
        table = None
        if added:  # Unusual names from training help to find a header, if this file has them.
            with suppress(UsageError):
                table = stack.enter_context(
                    open_table(source, flags, schema.labelled, schema.BY_WORD)
                )
        if table is None or not added & {column.name for column in table.columns}:
            flags = read
            table = stack.enter_context(open_table(source, flags, schema.labelled, schema.BY_WORD))
        file = OpenFile(source.name, table, read, schema.trained_on, 0, keep_empty, reread)
        file.read = _as_trained(read, trained, file.has)
        yield file, schema.reader(file) if table.sample else None


def check_flags(source: Source, read: ReadSettings, schema: RowSchema) -> None:
    """Raise if a file lacks a column that a flag names."""
    with open_table(source, read, schema.labelled, schema.BY_WORD) as table:
        for flag, word in read.columns if table.sample else ():
            Columns(OpenFile(source.name, table, read), ()).flagged(flag, word)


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


def _as_trained(read: ReadSettings, trained: Input, has: Callable[[str], bool]) -> ReadSettings:
    """`read`, with the columns of training where it names none and the file `has` them."""

    def usable(*words: str | None) -> bool:
        given = {read.text_column, read.pair_column, *read.label_column}
        return all(word and word not in given and has(word) for word in words)

    text = read.text_column or (trained.text if usable(trained.text) else None)
    pair = read.pair_column or (trained.pair if text and usable(trained.pair) else None)
    label = read.label_column or (trained.labels if usable(*trained.labels) else ())
    return replace(read, text_column=text, pair_column=pair, label_column=label)


def _layout(table: Table, reader: Reader | None) -> str:
    return f"{table.form}; {reader.describe()}" if reader else "no rows"


def _rows_of(
    record: Record, file: OpenFile, reader: Reader | None, findings: Findings, lost: Counter[str]
) -> list[Row]:
    try:
        if record.problem or reader is None:
            raise BadRow(record.problem or "too many bad rows come before it")
        return reader.rows(record)
    except Unlabelled as sign:
        findings.unlabelled[str(sign)] = findings.unlabelled.get(str(sign), 0) + 1
    except BadRow as error:
        findings.bad_count += 1
        lost.update(reader.labels_of_bad(record) if reader else ())
        if len(findings.bad) < _KEPT:
            findings.bad.append((file.number, error.line or record.line, record.item, str(error)))
    return []


def _check_bad_rows(
    sources: Sequence[Source],
    read: ReadSettings,
    findings: Findings,
    kept: set[str | None],
    lost: Counter[str],
) -> None:
    classes = [name for name in lost if lost[name] >= _FEWEST_OF_A_CLASS and name not in kept]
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


def _with_empty_rows(table: Table) -> Iterator[Record]:
    """With a table's empty rows in their places, so that predictions line up with it."""
    for record in table.records:
        for line in range(record.line - record.empty_above, record.line):
            yield Record(line, [""] * len(table.titles))
        yield record
