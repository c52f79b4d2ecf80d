"""Texts whose labels or names are not in a table: in fastText's lines, or in their paths."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import PurePath

from trainer.data import names
from trainer.data.readers.text import Lines, TextFile
from trainer.data.settings import ReadSettings
from trainer.data.sources import Source
from trainer.data.table import Record, Table, changed, keyed, peek

FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__([^\s,;]+)(?: ,)?(?:\s+|$)")
_NO_CLASS = ("unsup", "unlabeled", "unlabelled")
_NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def is_fasttext(head: str) -> bool:
    """Whether the first line has a label. With a tab, it is a row of a table like any other."""
    first = head.lstrip().partition("\n")[0]
    return "\t" not in first and FASTTEXT_LABEL.search(first) is not None


def fasttext(text: TextFile) -> Table:
    def records(lines: Lines, count: int | None = None) -> Iterator[Record]:
        for number, line in itertools.islice(lines, count):
            if line.strip():
                labels = FASTTEXT_LABEL.findall(line)
                yield Record(number, {"text": FASTTEXT_LABEL.sub("", line), "labels": labels})

    return keyed("fastText", records(text.lines()), cut=text.cut(records))


def is_document(source: Source, text: TextFile, read: ReadSettings) -> bool:
    """Whether it is one of several text files, and neither it nor a flag speaks of columns."""
    first = re.split("[\t,;|]", text.head.partition("\n")[0][:1000])
    has_columns = read.columns or read.header or read.delimiter is not None
    has_columns = has_columns or any(names.plain(cell) in names.TEXT[0] for cell in first)
    is_text = source.title is not None and PurePath(source.title).suffix in ("", ".txt", ".md")
    return is_text and read.documents is None and not has_columns


def document(source: Source, text: TextFile) -> Table:
    values = {"id": source.title or source.name, "text": "".join(text.blocks())}
    return keyed("one document", iter([Record(1, values)]))


def class_folders(source: Source, encoding: str | None) -> Table:
    """Each file is one text, whose label is the name of its folder and whose id is its path."""

    def records() -> Iterator[Record]:
        for number, member in enumerate(source.texts, 1):
            label = member.name.split("/")[-2]
            with member.open() as file:
                text = "".join(TextFile(member.name, file, encoding).blocks())
            values = {"id": member.title, "text": text, "label": [label]}
            yield Record(number, values, unlabelled=f"in {label}/" if label in _NO_CLASS else None)

    return keyed("a folder for each class", records(), unit="file")


def with_partition(table: Table, source: Source) -> Table:
    """With a column for each `name=value/` in the file's path, which is where Spark keeps it."""
    titles = table.titles.values()
    more = {k: None if v == _NO_PARTITION else v for k, v in source.partition if k not in titles}
    if not (more and table.sample) or table.by_word:
        return table
    by_name = isinstance(table.sample[0].values, dict)

    def widened(records: Iterator[Record]) -> Iterator[Record]:
        for record in records:
            if record.problem:
                yield record
            else:
                values = record.values | more if by_name else [*record.values, *more.values()]
                yield record._replace(values=values)

    sample, records = peek(widened(table.records))
    added = {name if by_name else at: name for at, name in enumerate(more, len(titles))}
    table = replace(table, titles=table.titles | added, sample=sample, records=records, plain=False)
    return replace(table, cut=changed(table.cut, widened))
