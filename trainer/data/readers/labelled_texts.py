"""Labelled texts that are no table: fastText's lines, and a folder for each class."""

from __future__ import annotations

import re
from collections.abc import Iterator

from trainer.data.readers.records import Record, Table, keyed
from trainer.data.readers.text import TextFile
from trainer.data.sources import Source

_LABEL = re.compile(r"(?<!\S)__label__([^\s,]+)(?: ,)?(?:\s+|$)")
_NO_CLASS = ("unsup", "unlabeled", "unlabelled")


def is_fasttext(head: str) -> bool:
    """Whether the first line has a label. With a tab, it is a row of a table like any other."""
    first = head.lstrip().partition("\n")[0]
    return "\t" not in first and _LABEL.search(first) is not None


def fasttext(text: TextFile) -> Table:
    records = (
        Record(number, {"text": _LABEL.sub("", line), "labels": _LABEL.findall(line)})
        for number, line in text.lines()
        if line.strip()
    )
    table = keyed("fastText", records)
    table.file_findings.changed("__label__ now marks a label, as in fastText")
    return table


def folders(source: Source, encoding: str | None) -> Table:
    """Each file is one text, whose label is the name of its folder and whose id is its path."""

    def records() -> Iterator[Record]:
        for number, member in enumerate(source.members, 1):
            label, name = member.name.split("/")[-2:]
            with member.open() as file:
                text = "".join(TextFile(member.name, file, encoding).blocks())
            values = {"id": f"{label}/{name}", "text": text, "label": [label]}
            yield Record(number, values, unlabelled=f"in {label}/" if label in _NO_CLASS else None)

    return keyed("a folder for each class", records(), unit="file")
