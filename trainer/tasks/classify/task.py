"""One label for each row: a softmax over the labels."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from trainer.tasks.base import Card, Encoder, Examples, Row, Setup, Split, tf
from trainer.tasks.classify.scorer import ClassScorer, positive_of
from trainer.tasks.classify.signature import Abstaining
from trainer.tasks.exporter import Exporter
from trainer.tasks.labelled import LabelledTask
from trainer.tasks.predictions import Predictions, Scores
from trainer.tasks.published import SINGLE_LABEL


class Classify(LabelledTask):
    PROBLEM_TYPE = SINGLE_LABEL

    def configure(self, setup: Setup) -> Card:
        self.scorer.assumed(setup.corpus.train)  # It checks --positive-label.
        self.scorer.check_dev(setup.corpus.dev)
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

    def predictions(self, outputs: np.ndarray, rows: Sequence[Row]) -> Predictions:
        labels, threshold = self.card.labels, self.scorer.threshold
        return Predictions(
            {"label": np.array(labels, object)[outputs.argmax(axis=1)]}
            | ({} if threshold is None else {"abstain": outputs.max(axis=1) < threshold})
            | {"scores": Scores(labels, outputs)}
        )

    @cached_property
    def scorer(self) -> ClassScorer:
        return ClassScorer(self.card, self.options, self.infer)

    @property
    def exporter(self) -> Exporter:
        if (threshold := self.scorer.threshold) is None:
            return super().exporter
        lost = (
            "this model may abstain, which transformers cannot do. Its threshold is in "
            "export.json: apply it in your server, or use --format onnx, savedmodel or pb."
        )
        return replace(
            super().exporter, signature=Abstaining(threshold), lost_in_transformers=[lost]
        )

    def export_details(self) -> dict[str, Any]:
        return {"abstention": self.card.tuned.get("abstention")}
