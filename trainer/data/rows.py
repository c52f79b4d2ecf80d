"""Files in, rows out. A row that cannot be used is reported, never dropped in silence."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import Any, ClassVar, Protocol

from trainer.data import names
from trainer.data.columns import Columns, OpenFile
from trainer.data.findings import KEPT, Findings
from trainer.data.layouts import open_table
from trainer.data.reader import Reader, Row
from trainer.data.remembered import Input
from trainer.data.settings import ReadSettings
from trainer.data.sources import Source
from trainer.data.table import BadRow, Batch, Record, Table, Unlabelled
from trainer.errors import UsageError
from trainer.text.cleaning import SURROGATE

__all__ = ["Cells", "Findings", "Row", "RowSchema", "batches", "check_flags", "opened", "read_rows"]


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


def read_rows(
    sources: Sequence[Source],
    read: ReadSettings,
    schema: RowSchema,
    findings: Findings,
    keep_empty: bool = False,
    keep_cells: bool = False,
) -> Iterator[Row]:
    """The rows of the files, in order. With `keep_empty`, null texts and blank lines count."""
    for number, source in enumerate(sources):
        with open_file(source, read, schema, keep_empty) as file:
            file.number, file.spellings = number, findings.spellings
            yield from rows_of(file, schema, findings, keep_cells)
    findings.check(sources, read)


def rows_of(
    file: OpenFile, schema: RowSchema, findings: Findings, keep_cells: bool
) -> Iterator[Row]:
    """The rows of `file.table.records`. What is found there is noted as of one more file."""
    table, skip = file.table, file.read.skip_bad_rows
    drops_blanks = table.plain and not file.keep_empty
    reader = schema.reader(file) if table.sample else None
    findings.units.append(table.unit)
    findings.layouts.append(_layout(table, reader))
    for batch in table.batches():
        rows = reader.batch_rows(batch) if reader else None
        if rows is None:
            rows = list(_one_by_one(batch, file, reader, findings, keep_cells))
        else:
            findings.note_kept(dict.fromkeys(row.labels for row in rows))
            if findings.bad_count and not skip:
                continue
            if keep_cells:
                both = zip(rows, batch.records, strict=True)
                rows = [row._replace(cells=Cells(table, record)) for row, record in both]
        yield from (row for row in rows if row.text) if drops_blanks else rows
        if findings.bad_count >= KEPT and not skip:
            break
    if reader:
        reader.finish()
        findings.declared += reader.declared_labels
    findings.layouts[-1] = _layout(table, reader)  # Now it knows how the labels were written.
    findings.note(file)


@contextmanager
def open_file(
    source: Source, read: ReadSettings, schema: RowSchema, keep_empty: bool = False
) -> Iterator[OpenFile]:
    """A file for a reader. Its columns are as in training, if it has those."""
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
        yield file


@contextmanager
def opened(
    source: Source, read: ReadSettings, schema: RowSchema
) -> Iterator[tuple[OpenFile, Reader | None]]:
    """A file, and its reader if it has any rows."""
    with open_file(source, read, schema) as file:
        yield file, schema.reader(file) if file.table.sample else None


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


def _one_by_one(
    batch: Batch, file: OpenFile, reader: Reader | None, findings: Findings, keep_cells: bool
) -> Iterator[Row]:
    skip = file.read.skip_bad_rows
    for record in _with_empty_rows(batch, file.table) if file.keep_empty else batch.records:
        file.line = record.line
        for row in _rows_of(record, reader, findings):
            findings.note_kept([row.labels])
            if skip or not findings.bad_count:
                yield row._replace(cells=Cells(file.table, record)) if keep_cells else row
        if findings.bad_count >= KEPT and not skip:
            return


def _rows_of(record: Record, reader: Reader | None, findings: Findings) -> list[Row]:
    try:
        if record.problem or reader is None:
            raise BadRow(record.problem or "too many bad rows come before it")
        return reader.rows(record)
    except Unlabelled as sign:
        findings.unlabelled[str(sign)] = findings.unlabelled.get(str(sign), 0) + 1
    except BadRow as error:
        lost = reader.labels_of_bad(record) if reader else ()
        findings.note_bad(error.line or record.line, record.item, str(error), lost)
    return []


def _with_empty_rows(batch: Batch, table: Table) -> Iterator[Record]:
    """With a table's empty rows in their places, so that predictions line up with it."""
    for record in batch.records:
        for line in range(record.line - record.empty_above, record.line):
            yield Record(line, [""] * len(table.titles))
        yield record
