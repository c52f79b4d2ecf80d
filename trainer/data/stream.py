"""Rows for `predict` and `embed`: every row of the input, in order, in bounded memory."""

from __future__ import annotations

from collections.abc import Iterator

from trainer import console
from trainer.data import sources
from trainer.data.labels import Labelling
from trainer.data.rows import Findings, Row, batches, read_rows
from trainer.data.settings import LabelKind, ReadSettings
from trainer.data.tagging import Tagging

__all__ = ["Row", "chunks"]

_MOST_CHARACTERS = 32_000_000


def chunks(
    path: str, read: ReadSettings, rows_at_once: int, tagging: Tagging | None = None
) -> Iterator[list[Row]]:
    """Lists of `rows_at_once` rows; fewer at the end, and where the texts are huge.

    With a model's `tagging`, each row has its `sentence`.
    """
    files = sources.find(path)
    paths = [source.name for source in files]
    findings = Findings()
    labelling = Labelling(LabelKind.NONE, tagging=tagging)
    rows = read_rows(files, read, labelling, findings, keep_empty=True)
    said: set[str] = set()
    for chunk in batches(rows, rows_at_once, _MOST_CHARACTERS):
        for file in range(chunk[0].file, chunk[-1].file + 1):
            if findings.layouts[file] not in said:
                said.add(findings.layouts[file])
                console.say(f"{paths[file]}: {findings.layouts[file]}")
        yield chunk
    findings.say_skipped(paths)
