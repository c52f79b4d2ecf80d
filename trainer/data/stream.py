"""Rows for `predict` and `embed`: every row of the input, in order, in bounded memory."""

from __future__ import annotations

from collections.abc import Iterator

from trainer import console
from trainer.data import sources
from trainer.data.remembered import PAIR_FLAGS, Input
from trainer.data.rows import Findings, Row, batches, read_rows
from trainer.data.schema import Schema
from trainer.data.settings import ReadSettings

__all__ = ["Row", "chunks"]

_MOST_CHARACTERS = 32_000_000


def chunks(
    path: str,
    read: ReadSettings,
    rows_at_once: int,
    schema: Schema | None = None,
    keep_cells: bool = False,
) -> Iterator[list[Row]]:
    """Lists of `rows_at_once` rows; fewer at the end, and where the texts are huge.

    They are read by a model's `schema`, without labels; or else as plain texts.
    """
    files = sources.find(path)
    paths = [source.name for source in files]
    findings = Findings()
    schema = schema.unlabelled() if schema else Schema(trained_on=Input())
    rows = read_rows(files, read, schema, findings, keep_empty=True, keep_cells=keep_cells)
    said: set[str] = set()
    checked: set[bool] = set()
    for chunk in batches(rows, rows_at_once, _MOST_CHARACTERS):
        for file in range(chunk[0].file, chunk[-1].file + 1):
            if findings.layouts[file] not in said:
                said.add(findings.layouts[file])
                console.say(f"{paths[file]}: {findings.layouts[file]}")
        for row in chunk:
            if schema.trained_on and (paired := row.pair is not None) not in checked:
                checked.add(paired)
                schema.trained_on.check_pairs(paths[row.file], paired, PAIR_FLAGS)
        yield chunk
    findings.say_warnings(paths)
