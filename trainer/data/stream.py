"""Rows for `predict` and `embed`: every row of the input, in order, in bounded memory."""

from __future__ import annotations

from collections.abc import Iterator

from trainer import console
from trainer.data import sources
from trainer.data.labels import Labelling
from trainer.data.rows import Findings, Row, read_rows
from trainer.data.settings import LabelKind, ReadSettings

__all__ = ["Row", "chunks"]

_MOST_CHARACTERS = 32_000_000


def chunks(path: str, read: ReadSettings, rows_at_once: int) -> Iterator[list[Row]]:
    """Lists of `rows_at_once` rows; fewer at the end, and where the texts are huge."""
    files = sources.find(path)
    paths = [source.name for source in files]
    findings = Findings()
    chunk: list[Row] = []
    size, said = 0, None
    for row in read_rows(files, read, Labelling(LabelKind.NONE), findings, keep_empty=True):
        if findings.layouts[row.file] != said:
            said = findings.layouts[row.file]
            console.say(f"{paths[row.file]}: {said}")
        chunk.append(row)
        size += len(row.text) + len(row.pair or "")
        if len(chunk) == rows_at_once or size > _MOST_CHARACTERS:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk
    findings.say_skipped(paths)
