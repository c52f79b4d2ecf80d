"""Files in, rows out. A row that cannot be used is reported, never dropped in silence."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from trainer import console
from trainer.data import columns, labels, names, readers, word_columns
from trainer.data.labels import BadRow, Labelling, LabelParser
from trainer.data.readers.records import Key, Record, Table, keyed, place
from trainer.data.readers.text import UNDECODABLE
from trainer.data.sentences import SentenceMaker
from trainer.data.settings import LabelKind, ReadSettings
from trainer.data.sources import Source
from trainer.data.tagging import Sentence, Tagging
from trainer.errors import UsageError
from trainer.settings import flag
from trainer.text.cleaning import SURROGATE, clean

_SHOWN = 10
_KEPT = 1000  # bad rows; without --skip-bad-rows, reading stops there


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
    sentence: Sentence | None = None  # for a tagger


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
    labelled = labelling.kind is not LabelKind.NONE
    if not labelled:
        read = dataclasses.replace(read, label_column=())
    for name in () if labelling.by_word else ("feature_column", "predicate_column", "conll"):
        if getattr(read, name):
            raise UsageError(f"{flag(name)} is for --task tag and its models. Remove it.")
    for file, source in enumerate(sources):
        with readers.open_table(source, read, labelled, labelling.by_word) as table:
            yield from _file_rows(file, source.name, table, read, labelling, findings, keep_empty)
    if findings.bad_count and not read.skip_bad_rows:
        how_many = console.count(findings.bad_count, "bad row")
        raise UsageError(
            f"{'at least ' * (findings.bad_count >= _KEPT)}{how_many}:"
            f"{findings.listing([source.name for source in sources])}\n"
            "Correct the data, or go on without such rows by --skip-bad-rows."
        )


def given_texts(texts: Sequence[str], pairs: Sequence[str | None]) -> Iterator[Row]:
    """From a program: texts, cleaned as those of a file are."""
    for text, pair in zip(texts, pairs, strict=True):
        yield Row(clean(text), pair and clean(pair))


def given_sentences(items: Sequence[Any], model: Tagging) -> Iterator[Row]:
    """From a program: raw texts, lists of words, or records as JSON Lines has them."""

    def record(number: int, item: Any) -> Record:
        values = dict(item) if isinstance(item, dict) else {"text": item}
        if "tokens" in values:
            values["text"] = values.pop("tokens")
        return Record(number, values)

    table = keyed("Python values", itertools.starmap(record, enumerate(items)))
    if table.sample:
        labelling = Labelling(LabelKind.NONE, tagging=model)
        maker = _SentenceRowMaker(0, "texts", table, ReadSettings(), labelling, None)
        for each in table.records:
            try:
                yield from maker.make(each)
            except BadRow as error:
                raise UsageError(f"texts[{each.line}]: {error}") from None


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
    parser = LabelParser(labelling, read.label_separator)
    maker: _RowMaker | _SentenceRowMaker | None = None
    if table.sample and labelling.by_word:
        maker = _SentenceRowMaker(file, name, table, read, labelling, parser)
    elif table.sample:
        chosen = columns.choose(name, table, read, labelling.kind, labelling.known)
        maker = _RowMaker(file, chosen, labelling.kind, parser, keep_empty)
        findings.declared += chosen.indicators.values()
    if maker:
        findings.layouts[-1] = f"{table.form}; {maker.columns.describe(table)}"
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
    if parser.used_numbers:
        findings.layouts[-1] += f"; numbers stand for labels (0 is {labelling.known[0]!r})"


@dataclass
class _RowMaker:
    file: int
    columns: columns.Columns
    kind: LabelKind
    parser: LabelParser
    keep_empty: bool

    def make(self, record: Record) -> list[Row]:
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
        group, identifier = _group(self.file, record, chosen.group), _optional(values, chosen.id)
        return [
            Row(text, pair, identifier, found, value, group, self.file, record.line, record.item)
        ]

    def _text(self, cell: Any) -> str:
        if isinstance(cell, bytes):
            cell = cell.decode(errors="trainer.mark")
        elif cell is None or cell != cell:
            if not self.keep_empty:
                raise BadRow("its text is null")
            return ""
        elif isinstance(cell, list | dict):
            raise BadRow(f"its text is {cell!r:.40}, not a string")
        text = str(cell)
        if not text.isascii() and UNDECODABLE in text:
            raise BadRow("its text has bytes that are not in the file's encoding (see --encoding)")
        return clean(text)


class _SentenceRowMaker:
    def __init__(
        self,
        file: int,
        name: str,
        table: Table,
        read: ReadSettings,
        labelling: Labelling,
        parser: LabelParser | None,
    ) -> None:
        model, labelled = labelling.tagging, labelling.kind is LabelKind.TAGS
        self.columns = word_columns.choose(name, table, read, labelled, model)
        self._file = file
        self._sentences = SentenceMaker(table, self.columns, parser if labelled else None, model)

    def make(self, record: Record) -> list[Row]:
        group = _group(self._file, record, self.columns.group)
        identifier = record.id or _optional(record.values, self.columns.id)
        rows = []
        for sentence in self._sentences.make(record):
            # A sentence's predicates stay on one side of a split, however the file lists them.
            its = group or (None if sentence.predicate is None else f"of {sentence.words}")
            where = (its, self._file, record.line, record.item)
            rows.append(Row(sentence.text(), None, identifier, (), math.nan, *where, sentence))
        return rows


def _group(file: int, record: Record, key: Key | None) -> str | None:
    group = _optional(record.values, key)
    if group is not None:
        return "named " + (repr(group) if isinstance(group, list | dict) else str(group).strip())
    return None if record.document is None else f"document {file} {record.document}"


def _optional(values: Any, key: Key | None) -> Any:
    if key is None:
        return None
    cell = values.get(key) if isinstance(values, dict) else values[key]
    if names.is_blank(cell) or cell != cell:
        return None
    if isinstance(cell, str):
        return SURROGATE.sub("\ufffd", cell.strip())
    return cell if isinstance(cell, int | float | list | dict) else str(cell)
