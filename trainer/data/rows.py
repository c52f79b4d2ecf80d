"""Files in, rows out. A row that cannot be used is reported, never dropped in silence."""

from __future__ import annotations

import dataclasses
import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from trainer import console
from trainer.data import columns, labels, names, readers
from trainer.data.labels import BadRow, Labelling, LabelParser
from trainer.data.readers.records import Key, Record, Table, place
from trainer.data.readers.text import UNDECODABLE
from trainer.data.settings import LabelKind, ReadSettings
from trainer.data.sources import Source
from trainer.errors import UsageError

_SHOWN = 10
_KEPT = 1000  # bad rows; without --skip-bad-rows, reading stops there
_SURROGATE = re.compile("[\ud800-\udfff]")


class Row(NamedTuple):
    text: str
    pair: str | None = None
    id: Any = None  # as the file has it, and fit for JSON
    labels: tuple[str, ...] = ()
    value: float = math.nan  # the label of LabelKind.NUMBER
    group: str | None = None
    file: int = 0
    line: int = 0
    item: int = 0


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
            alike = [path for path, its in zip(paths, self.layouts, strict=False) if its == layout]
            console.say(f"{labels.listed(alike, 2)}: {layout}")

    def say_skipped(self, paths: Sequence[str]) -> None:
        if self.bad_count:
            console.warn(
                f"skipped {console.count(self.bad_count, 'bad row')}:{self.listing(paths)}"
            )


def read_rows(
    sources: Sequence[Source],
    read: ReadSettings,
    labelling: Labelling,
    findings: Findings,
    keep_empty: bool = False,
) -> Iterator[Row]:
    """With `keep_empty`, a null text and a blank line of plain text are rows too."""
    if labelling.kind is LabelKind.NONE:
        read = dataclasses.replace(read, label_column=())
    for file, source in enumerate(sources):
        with readers.open_table(source, read, labelling.kind is not LabelKind.NONE) as table:
            yield from _file_rows(file, source.name, table, read, labelling, findings, keep_empty)
    if findings.bad_count and not read.skip_bad_rows:
        how_many = console.count(findings.bad_count, "bad row")
        raise UsageError(
            f"{'at least ' * (findings.bad_count >= _KEPT)}{how_many}:"
            f"{findings.listing([source.name for source in sources])}\n"
            "Correct the data, or go on without such rows by --skip-bad-rows."
        )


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
    labelling: Labelling,
    findings: Findings,
    keep_empty: bool,
) -> Iterator[Row]:
    findings.units.append(table.unit)
    findings.layouts.append("no rows")
    maker = None
    if table.sample:
        chosen = columns.choose(name, table, read, labelling.kind, labelling.known)
        parser = LabelParser(labelling, read.label_separator)
        maker = _RowMaker(file, chosen, labelling.kind, parser, keep_empty)
        findings.layouts[-1] = f"{table.form}; {chosen.describe(table)}"
        findings.declared += chosen.indicators.values()
    for record in table.records:
        try:
            if record.problem or maker is None:
                raise BadRow(record.problem or "too many bad rows come before it")
            row = maker.make(record)
        except BadRow as error:
            findings.bad_count += 1
            if len(findings.bad) < _KEPT:
                findings.bad.append((file, record.line, record.item, str(error)))
            if findings.bad_count >= _KEPT and not read.skip_bad_rows:
                return
            continue
        wanted = row.text or keep_empty or not table.plain
        if wanted and (read.skip_bad_rows or not findings.bad_count):
            yield row
    if maker and parser.used_numbers:
        findings.layouts[-1] += f"; numbers stand for labels (0 is {labelling.known[0]!r})"


@dataclass
class _RowMaker:
    file: int
    columns: columns.Columns
    kind: LabelKind
    parser: LabelParser
    keep_empty: bool

    def make(self, record: Record) -> Row:
        values, chosen = record.values, self.columns
        found: tuple[str, ...] = ()
        value = math.nan
        try:
            text = self._text(values[chosen.text])
            pair = None if chosen.pair is None else self._text(values[chosen.pair])
            if chosen.indicators:
                switches = chosen.indicators.items()
                found = self.parser.checked(n for at, n in switches if labels.is_on(n, values[at]))
            elif self.kind is LabelKind.NUMBER:
                value = labels.number(values[chosen.label])
            elif self.kind is not LabelKind.NONE:
                found = self.parser.names(values[chosen.label])
        except KeyError as error:
            raise BadRow(f"it has no {error.args[0]!r}") from None
        group = _optional(values, chosen.group)
        if group is not None:
            group = "named " + (
                repr(group) if isinstance(group, list | dict) else str(group).strip()
            )
        elif record.document is not None:
            group = f"document {self.file} {record.document}"
        identifier = _optional(values, chosen.id)
        return Row(text, pair, identifier, found, value, group, self.file, record.line, record.item)

    def _text(self, cell: Any) -> str:
        if isinstance(cell, bytes):
            cell = cell.decode(errors="trainer.mark")
        elif cell is None or cell != cell:
            if not self.keep_empty:
                raise BadRow("its text is null")
            return ""
        elif isinstance(cell, list | dict):
            raise BadRow(f"its text is {cell!r:.40}, not a string")
        text = str(cell).strip()
        if text.isascii():
            return text
        if UNDECODABLE in text:
            raise BadRow("its text has bytes that are not in the file's encoding (see --encoding)")
        # Half an emoji, left where a text was cut by JavaScript, is no reason to lose the row.
        return unicodedata.normalize("NFC", _SURROGATE.sub("\ufffd", text))


def _optional(values: Any, key: Key | None) -> Any:
    if key is None:
        return None
    cell = values.get(key) if isinstance(values, dict) else values[key]
    if names.is_blank(cell) or cell != cell:
        return None
    if isinstance(cell, str):
        return _SURROGATE.sub("\ufffd", cell.strip())
    return cell if isinstance(cell, int | float | list | dict) else str(cell)
