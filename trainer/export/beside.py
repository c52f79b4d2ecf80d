"""What a server needs beside the network: the tokenizer, the labels and their thresholds."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import tokenizers

from trainer.data.settings import LabelKind
from trainer.data.vocabulary import Vocabulary
from trainer.export.base import Format
from trainer.tasks import TASKS
from trainer.tasks.base import Task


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
    (folder / "vocab.txt").write_bytes("".join(f"{p}\n" for p in vocabulary.pieces).encode())


def description(export: Format) -> dict[str, Any]:
    task, vocabulary = export.source.task, export.source.saved.pretrained.vocabulary
    return {
        "task": task.card.task,
        "head": task.card.head if export.has_head else None,
        "labels": task.card.labels if export.has_head else [],
        "thresholds": thresholds(task) if export.has_head else None,
        "max_length": task.card.max_length,
        "window_overlap": task.card.window_overlap,
        "lowercase": vocabulary.lowercase,
        "strip_accents": vocabulary.strip_accents,
        "split_chinese": vocabulary.split_chinese,
    }


def thresholds(task: Task) -> list[float] | None:
    """For each label, the highest float32 score at which `predict` does not yet choose it.

    They are found by asking the task, so they cannot differ from what it does. Positive floats
    are in the order of their bits, so setting one bit at a time is a binary search.
    """
    if TASKS[task.card.task].labels is not LabelKind.SET:
        return None
    labels = task.card.labels
    bits = np.zeros(len(labels), np.int32)
    for bit in reversed(range(30)):
        higher = bits | 1 << bit
        scores = np.minimum(higher.view(np.float32), 1)
        chosen = set(task.records(scores[None])[0]["labels"])
        bits = np.where([label in chosen for label in labels], bits, higher)
    return np.minimum(bits.view(np.float32), 1).tolist()
