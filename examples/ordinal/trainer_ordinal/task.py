"""Ordinal regression by one yes-or-no question for each level: is the label above it?

Niu et al. 2016, "Ordinal Regression with Multiple Output CNN for Age Estimation".
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from trainer.tasks import UsageError
from trainer.tasks.base import Card, Encoder, Examples, Row, Setup, Split, Task, tf


class Ordinal(Task):
    @property
    def levels(self) -> np.ndarray:
        return np.array(self.card.details["levels"])

    def configure(self, setup: Setup) -> Card:
        train = setup.corpus.train
        levels = np.unique(train.targets(np.arange(len(train)))).astype(int).tolist()
        if len(levels) < 2:
            raise UsageError(f"every training row has the label {levels[0]}. Check the data.")
        return self.card.with_details(levels=levels)

    def examples(self, split: Split, rows: np.ndarray, seed: int, epoch: int) -> Examples:
        above, smoothing = split.targets(rows) > self.levels[:-1], self.options.level_smoothing
        targets = np.where(above, 1 - smoothing, smoothing).astype(np.float32)
        return Examples(split.take(rows), {"above": targets}, count=targets.size)

    def count(self, split: Split, rows: np.ndarray, seed: int, epoch: int) -> int:
        return len(rows) * (len(self.levels) - 1)

    def loss(self, encoder: Encoder, targets: Mapping[str, tf.Tensor]) -> tf.Tensor:
        logits = self.logits(encoder, len(self.levels) - 1)
        return tf.nn.sigmoid_cross_entropy_with_logits(targets["above"], logits)

    def infer(self, encoder: Encoder) -> tf.Tensor:
        return tf.sigmoid(self.logits(encoder, len(self.levels) - 1))

    def predictions(self, outputs: np.ndarray, rows: Sequence[Row]) -> list[dict[str, Any]]:
        return [{"label": level} for level in self._decoded(outputs).tolist()]

    def metrics(self, outputs: np.ndarray, split: Split, rows: np.ndarray) -> dict[str, Any]:
        errors = np.abs(self._decoded(outputs) - split.targets(rows)[:, 0])
        return {
            "examples": len(rows),
            "mae": float(errors.mean()),
            "accuracy": float((errors == 0).mean()),
        }

    def export_details(self) -> dict[str, Any]:
        return {"levels": self.levels.tolist()}

    def _decoded(self, outputs: np.ndarray) -> np.ndarray:
        return self.levels[(outputs > 0.5).sum(axis=1)]
