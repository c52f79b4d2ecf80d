"""An export's sidecar files: the tokenizer, and the labels and thresholds in `export.json`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from trainer.export.base import Format
from trainer.tasks.signature import NO_DETAILS
from trainer.text import files
from trainer.text.vocabulary import Vocabulary


def write_tokenizer(folder: Path, vocabulary: Vocabulary, max_length: int) -> None:
    (folder / files.DEFINITION).write_bytes(files.for_server(vocabulary, max_length))
    for name, data in files.piece_list(vocabulary).items():
        (folder / name).write_bytes(data)


def description(export: Format) -> dict[str, Any]:
    """The keys of `export.json` that describe the model."""
    task, vocabulary = export.source.task, export.source.saved.pretrained.vocabulary
    return {
        "task": task.card.task,
        "head": task.card.head if export.has_head else None,
        "labels": task.card.labels if export.has_head else [],
        "label_names": task.card.label_names if export.has_head else [],
        "input": task.card.input,
        **NO_DETAILS,
        **(task.export_details() if export.has_head else {}),
        "max_length": task.card.max_length,
        "window_overlap": task.card.window_overlap,
        "lowercase": vocabulary.lowercase,
        "strip_accents": vocabulary.strip_accents,
        "split_chinese": vocabulary.split_chinese,
    }
