"""What a server needs beside the network: the tokenizer, the labels and their thresholds."""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers

from trainer.data.settings import LabelKind
from trainer.serving.export.base import Format
from trainer.tasks import TASKS
from trainer.tasks.base import Task
from trainer.text.vocabulary import Vocabulary


def write_tokenizer(folder: Path, vocabulary: Vocabulary, max_length: int) -> None:
    """`tokenizer.json` normalises, frames, truncates and pads: no setting is left to the user."""
    ids = {piece: number for number, piece in enumerate(vocabulary.pieces)}
    tokenizer = tokenizers.BertWordPieceTokenizer(
        ids,
        handle_chinese_chars=vocabulary.split_chinese,
        strip_accents=vocabulary.strip_accents,
        lowercase=vocabulary.lowercase,
    )
    tokenizer.enable_truncation(max_length)
    tokenizer.enable_padding(pad_id=ids.get("[PAD]", 0))
    (folder / "tokenizer.json").write_bytes(tokenizer.to_str().encode())
    (folder / "vocab.txt").write_bytes(vocabulary.file())


def description(export: Format) -> dict[str, Any]:
    task, vocabulary = export.source.task, export.source.saved.pretrained.vocabulary
    return {
        "task": task.card.task,
        "head": task.card.head if export.has_head else None,
        "labels": task.card.labels if export.has_head else [],
        "thresholds": thresholds(task) if export.has_head else None,
        "tagging": export.tagging and dataclasses.asdict(export.tagging),
        "rules": task.card.rules if export.has_head else "",
        "max_length": task.card.max_length,
        "window_overlap": task.card.window_overlap,
        "lowercase": vocabulary.lowercase,
        "strip_accents": vocabulary.strip_accents,
        "split_chinese": vocabulary.split_chinese,
    }


def thresholds(task: Task) -> list[float] | None:
    """For each label, the highest float32 score at which `predict` does not yet choose it."""
    if TASKS[task.card.task].labels is not LabelKind.SET:
        return None
    return np.array(task.card.thresholds or [0.5] * len(task.card.labels), np.float32).tolist()
