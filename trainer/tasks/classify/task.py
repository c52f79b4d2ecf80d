"""One label for each row: a softmax over the labels."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from trainer.tasks.base import Card, Encoder, Examples, Row, Setup, Split, tf
from trainer.tasks.classify.scorer import ClassScorer, positive_of
from trainer.tasks.labelled import LabelledTask
from trainer.tasks.published import SINGLE_LABEL


class Classify(LabelledTask):
    PROBLEM_TYPE = SINGLE_LABEL

    def configure(self, setup: Setup) -> Card:
        self.scorer.assumed(setup.corpus.train)  # It checks --positive-label.
        card, named, earlier = super().configure(setup), self.options.positive_label, setup.earlier
        if not named and earlier and set(earlier.labels) == set(card.labels):
            named = earlier.details.get("positive_label")
        if not named and len(card.labels) == 2:
            # With a held-out dev, so that every seed and fold of a sweep measures the same label.
            corpus, counts = setup.corpus, setup.corpus.train.label_counts
            if corpus.dev is not None and corpus.dev_is_held_out:
                counts = counts + corpus.dev.label_counts
            named = card.labels[positive_of(card.labels, counts.tolist())]
        return card.with_details(positive_label=named) if named else card

    def examples(self, split: Split, rows: np.ndarray, seed: int, epoch: int) -> Examples:
        labels = split.positives(rows)[1].astype(np.int64)  # A GPU would leave int32 to its host.
        return Examples(split.take(rows), {"label": labels}, len(rows))

    def count(self, split: Split, rows: np.ndarray, seed: int, epoch: int) -> int:
        return len(rows)

    def label_loss(self, logits: tf.Tensor, targets: Mapping[str, tf.Tensor]) -> tf.Tensor:
        return -tf.nn.log_softmax(logits) * tf.one_hot(targets["label"], len(self.card.labels))

    def divergence(self, logits: tf.Tensor, teacher: tf.Tensor) -> tf.Tensor:
        return tf.nn.softmax(teacher) * (tf.nn.log_softmax(teacher) - tf.nn.log_softmax(logits))

    def infer(self, encoder: Encoder) -> tf.Tensor:
        return tf.nn.softmax(self.label_logits(encoder))

    def predictions(self, outputs: np.ndarray, rows: Sequence[Row]) -> list[dict[str, Any]]:
        labels = self.card.labels
        return [{"label": labels[row.argmax()], "scores": self.scores(row)} for row in outputs]

    @cached_property
    def scorer(self) -> ClassScorer:
        return ClassScorer(self.card, self.options, self.infer)
