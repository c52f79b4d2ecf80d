"""Any number of labels for each row: one sigmoid for each label."""

from __future__ import annotations

from typing import Any

import numpy as np

from trainer.data.corpus import Split
from trainer.machine.quiet import tf
from trainer.model.inputs import Inputs
from trainer.tasks.base import Examples, Task
from trainer.tasks.counts import Counts


class MultiLabel(Task):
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
            "score": counts.cail_score(),
            "micro_f1": counts.micro_f1(),
            "macro_f1": float(counts.f1().mean()),
            "per_label": counts.per_label(split.labels),
        }
