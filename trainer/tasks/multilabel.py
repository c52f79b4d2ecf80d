"""Any number of labels for each row: one sigmoid for each label."""

from __future__ import annotations

from typing import Any

import numpy as np

from trainer.data.corpus import Split
from trainer.machine.quiet import tf
from trainer.model.inputs import Inputs
from trainer.tasks.base import Examples, Task
from trainer.tasks.counts import Counts, tallies
from trainer.tasks.mistakes import Mistake, worst_labelled


class MultiLabel(Task):
    ABSENT_LABEL = "counts as 1.0 in score, 0 in macro_f1"

    def examples(self, split: Split, rows: np.ndarray) -> Examples:
        truth = split.targets(rows).astype(np.float32)
        return Examples(split.take(rows), {"truth": truth}, truth.size)

    def loss(self, logits: tf.Tensor, targets: Inputs) -> tf.Tensor:
        return tf.reduce_sum(tf.nn.softplus(logits * (1 - 2 * targets["truth"])))

    def outputs(self, logits: tf.Tensor) -> tf.Tensor:
        return tf.sigmoid(logits)

    def decide(self, outputs: np.ndarray) -> np.ndarray:
        return outputs > 0.5

    def records(self, outputs: np.ndarray) -> list[dict[str, Any]]:
        labels = self.card.labels
        return [
            {"labels": [labels[i] for i in np.flatnonzero(chosen)], "scores": self._scores(row)}
            for chosen, row in zip(self.decide(outputs), outputs, strict=True)
        ]

    def metrics(self, outputs: np.ndarray, split: Split, rows: np.ndarray) -> dict[str, Any]:
        counts = Counts.of(split.targets(rows), self.decide(outputs))
        return {
            "examples": len(rows),
            "score": float(counts.cail_score()),
            "micro_f1": float(counts.micro_f1()),
            "macro_f1": float(counts.f1().mean()),
            "per_label": counts.per_label(split.labels),
        }

    def tallies(self, outputs: np.ndarray, split: Split, rows: np.ndarray) -> np.ndarray:
        return tallies(split.targets(rows), self.decide(outputs))

    def headline(self, totals: np.ndarray) -> np.ndarray:
        return Counts.from_totals(totals).cail_score()

    def mistakes(self, outputs: np.ndarray, split: Split, most: int) -> list[Mistake]:
        return worst_labelled(outputs, self.decide(outputs), split, most)
