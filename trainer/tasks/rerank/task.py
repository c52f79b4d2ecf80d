"""A logit for each query and passage, by binary cross-entropy (Nogueira and Cho 2019)."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from trainer.tasks.base import Card, Encoder, Examples, Row, Split, Task, tf
from trainer.tasks.exporter import Exporter
from trainer.tasks.predictions import short
from trainer.tasks.rerank.scorer import RerankScorer

# Without this, a `CrossEncoder` applies a sigmoid, under which the highest scores tie.
_BARE = {"sentence_transformers": {"activation_fn": "torch.nn.modules.linear.Identity"}}


class Rerank(Task):
    def head_fits(self, earlier: Card) -> bool:
        """Whatever activation followed it, since that keeps the order."""
        return (earlier.task, earlier.head) == (self.card.task, self.card.head)

    def examples(self, split: Split, rows: np.ndarray, seed: int, epoch: int) -> Examples:
        truth = split.targets(rows).astype(np.float32)
        return Examples(split.take(rows), {"truth": truth}, len(rows))

    def count(self, split: Split, rows: np.ndarray, seed: int, epoch: int) -> int:
        return len(rows)

    def loss(self, encoder: Encoder, targets: Mapping[str, tf.Tensor]) -> tf.Tensor:
        found = self.infer(encoder)
        return tf.nn.softplus(found) - found * targets["truth"]

    def infer(self, encoder: Encoder) -> tf.Tensor:
        return self.logits(encoder, 1)

    def predictions(self, outputs: np.ndarray, rows: Sequence[Row]) -> list[dict[str, Any]]:
        """Any published model with one output has that as its `label`."""
        names = ("score", "label") if self.card.input.get("published") else ("score",)
        return [dict.fromkeys(names, score) for score in short(outputs[:, 0]).tolist()]

    @cached_property
    def scorer(self) -> RerankScorer:
        return RerankScorer(self.card, self.options, self.infer)

    @property
    def exporter(self) -> Exporter:
        return Exporter(kind="sequence_classifier", outputs=("score",), config=_BARE)
