"""One label for each row: a softmax over the labels."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from trainer.data.corpus import Split
from trainer.data.rows import Row
from trainer.machine.quiet import tf
from trainer.nn.encoder import Encoder
from trainer.tasks.base import Examples
from trainer.tasks.counts import Counts
from trainer.tasks.labelled import LabelledTask
from trainer.tasks.published import SINGLE_LABEL


class Classify(LabelledTask):
    PROBLEM_TYPE = SINGLE_LABEL
    ABSENT_LABEL = "left out of macro_f1"

    def examples(self, split: Split, rows: np.ndarray, seed: int, epoch: int) -> Examples:
        truth = split.targets(rows).astype(np.float32)
        return Examples(split.take(rows), {"truth": truth}, len(rows))

    def label_loss(self, logits: tf.Tensor, targets: Mapping[str, tf.Tensor]) -> tf.Tensor:
        return -tf.nn.log_softmax(logits) * targets["truth"]

    def divergence(self, logits: tf.Tensor, teacher: tf.Tensor) -> tf.Tensor:
        return tf.nn.softmax(teacher) * (tf.nn.log_softmax(teacher) - tf.nn.log_softmax(logits))

    def infer(self, encoder: Encoder) -> tf.Tensor:
        return tf.nn.softmax(self.label_logits(encoder))

    def to_bytes(self, probabilities: np.ndarray) -> np.ndarray:
        levels = (np.nan_to_num(probabilities) * 254).astype(np.uint8)
        levels[np.arange(len(levels)), probabilities.argmax(axis=1)] += 1  # so that it has no tie
        return levels

    def from_bytes(self, levels: np.ndarray) -> np.ndarray:
        return levels / np.float32(255)

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        return probabilities.argmax(axis=1)[:, None] == np.arange(probabilities.shape[1])

    def predictions(self, outputs: np.ndarray, rows: Sequence[Row]) -> list[dict[str, Any]]:
        labels = self.card.labels
        return [{"label": labels[row.argmax()], "scores": self.scores(row)} for row in outputs]

    def metrics(self, outputs: np.ndarray, split: Split, rows: np.ndarray) -> dict[str, Any]:
        counts = self.counts(outputs, split, rows)
        return {
            "examples": len(rows),
            "accuracy": float(counts.micro_f1()),  # They are equal when each row has one label.
            "macro_f1": float(counts.f1()[counts.present].mean()),
            "per_label": counts.per_label(split.labels),
        }

    def headline(self, totals: np.ndarray) -> np.ndarray:
        return Counts.from_totals(totals).micro_f1()

    def confusion(self, outputs: np.ndarray, split: Split) -> np.ndarray:
        rows, truth = split.positives(np.arange(len(split)))
        counts = np.zeros((len(split.labels),) * 2, np.int64)
        np.add.at(counts, (truth, self.expanded(outputs).argmax(axis=1)[rows]), 1)
        return counts
