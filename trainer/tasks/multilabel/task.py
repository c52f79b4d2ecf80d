"""Any number of labels for each row: one sigmoid for each label."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np

from trainer.errors import UsageError
from trainer.tasks.base import Card, Encoder, Examples, Row, Setup, Split, tf
from trainer.tasks.exporter import Exporter
from trainer.tasks.labelled import LabelledTask
from trainer.tasks.multilabel import rules
from trainer.tasks.multilabel.scorer import LabelSetScorer
from trainer.tasks.predictions import Predictions, Scores
from trainer.tasks.published import MULTI_LABEL
from trainer.tasks.scorer import CALIBRATED, CALIBRATION


class MultiLabel(LabelledTask):
    PROBLEM_TYPE = MULTI_LABEL

    def configure(self, setup: Setup) -> Card:
        card = super().configure(setup)
        if self.scorer.absent_is_perfect:
            card = card.with_details(absent_labels="perfect")
        if path := self.options.rules:
            card = card.with_details(rules=_read_rules(path, setup))
        if run := self.options.thresholds_from:
            tuner = setup.card_of(run)
            tuned = {"thresholds": _thresholds_of(run, tuner, card.labels)}
            card = dataclasses.replace(card, tuned=tuned | _calibration_of(tuner, setup))
        return card

    def for_training(self, train: Split) -> Self:
        odds = (train.label_counts + 0.5) / (len(train) - train.label_counts + 0.5)
        rarity = (len(train) - train.label_counts) / np.maximum(train.label_counts, 1)
        most = self.options.positive_weight
        read = {"rules": self.scorer.rules_text, "thresholds_from": self.scorer.thresholds}
        training = (
            super()
            .for_training(train)
            .training._replace(
                output_bias=np.log(odds) if self.options.prior_bias else None,
                positive_weights=np.clip(rarity, 1, most) if most > 1 else None,
                fingerprints=read,
                tuned_from=self.options.thresholds_from,
            )
        )
        return dataclasses.replace(self, training=training)

    def examples(self, split: Split, rows: np.ndarray, seed: int, epoch: int) -> Examples:
        """Each row's labels are listed, and padded with a place one past the last label."""
        (holders, labels), width = split.positives(rows), split.derived(_most_labels)
        listed = np.full((len(rows), width), len(split.labels))
        listed[np.arange(width) < np.bincount(holders, minlength=len(rows))[:, None]] = labels
        return Examples(split.take(rows), {"labels": listed}, self.count(split, rows, seed, epoch))

    def count(self, split: Split, rows: np.ndarray, seed: int, epoch: int) -> int:
        return len(rows) * len(split.labels)

    def label_loss(self, logits: tf.Tensor, targets: Mapping[str, tf.Tensor]) -> tf.Tensor:
        truth, options = _multi_hot(targets["labels"], len(self.card.labels)), self.options
        weights, gamma = self.training.positive_weights, 0.0
        positive, negative = 1.0 if weights is None else weights, 1.0
        if options.loss == "focal":
            positive, negative = positive * options.focal_alpha, 1 - options.focal_alpha
            gamma = options.focal_gamma
        terms = sigmoid_loss(logits * tf.where(truth, -1.0, 1.0), gamma)
        return terms * tf.where(truth, np.float32(positive), negative)

    def divergence(self, logits: tf.Tensor, teacher: tf.Tensor) -> tf.Tensor:
        softplus = tf.nn.softplus
        return softplus(logits) - softplus(teacher) + tf.sigmoid(teacher) * (teacher - logits)

    def infer(self, encoder: Encoder) -> tf.Tensor:
        return tf.sigmoid(self.label_logits(encoder))

    def predictions(self, outputs: np.ndarray, rows: Sequence[Row]) -> Predictions:
        if known := self.scorer.known_rules:
            outputs = rules.applied(known, rules.firings(known, (r.text for r in rows)), outputs)
        names = np.array(self.card.labels, object)
        chosen = [names[row].tolist() for row in self.scorer.decide(outputs)]
        return Predictions({"labels": chosen, "scores": Scores(self.card.labels, outputs)})

    @cached_property
    def scorer(self) -> LabelSetScorer:
        return LabelSetScorer(self.card, self.options, self.infer)

    @property
    def exporter(self) -> Exporter:
        warning = (
            "this model has rules, which read text and so are not in the network. They are in "
            "export.json: apply them in your server, or its labels differ from `predict`'s."
        )
        warnings = [warning] if self.scorer.rules_text else []
        return dataclasses.replace(super().exporter, warnings=warnings)

    def export_details(self) -> dict[str, Any]:
        """Each threshold is the highest float32 score at which its label is not yet chosen."""
        exact = np.array(self.scorer.thresholds or [0.5] * len(self.card.labels), np.float32)
        return {"thresholds": exact.tolist(), "rules": self.scorer.rules_text}


def _most_labels(split: Split) -> int:
    return int(split.counts("label").max(initial=1))


def _multi_hot(listed: tf.Tensor, labels: int) -> tf.Tensor:
    """[rows, labels] bool. Rows are numbered by a sum, since a GPU makes a range on its host."""
    cells = listed + tf.cumsum(tf.zeros_like(listed) + labels + 1, exclusive=True)
    size = tf.shape(listed)[0] * (labels + 1)
    marks = tf.math.unsorted_segment_sum(tf.ones_like(listed, tf.float32), cells, size)
    return tf.reshape(marks, [-1, labels + 1])[:, :labels] > 0


def _read_rules(path: str, setup: Setup) -> str:
    corpus, text = setup.corpus, rules.read(path)
    parsed = rules.parse(text, corpus.labels, path)
    if not parsed:
        raise UsageError(f"{path} has no rules. Write lines such as `{corpus.labels[0]}: pattern`.")
    for split in corpus.scored.values():  # A slow one fails now, and not later.
        rules.split_firings(parsed, text, split)
    return text


def _thresholds_of(run: str, card: Card, labels: Sequence[str]) -> list[float]:
    """Another run's thresholds, in the order of `labels`."""
    if not card.tuned.get("thresholds"):
        raise UsageError(f"--thresholds-from {run}: that run tuned no thresholds. Give it --dev.")
    known = dict(zip(card.labels, card.tuned["thresholds"], strict=True))
    if missing := [label for label in labels if label not in known]:
        raise UsageError(
            f"--thresholds-from {run} has no threshold for {', '.join(missing[:5])}. "
            "Give both runs the same --labels."
        )
    return [known[label] for label in labels]


def _calibration_of(tuner: Card, setup: Setup) -> dict[str, Any]:
    """Its thresholds are for scores calibrated like its own, as its own head's are already."""
    values = tuner.tuned.get(CALIBRATED)
    if not values or (setup.earlier and setup.card_of(setup.model).tuned.get(CALIBRATED) == values):
        return {}
    return {CALIBRATION: values}


def sigmoid_loss(wrongness: tf.Tensor, gamma: float) -> tf.Tensor:
    """Cross-entropy, from the logit of the wrong answer; with a `gamma`, focal loss.

    The factor (1 - p)^gamma is worked out from logs, so neither it nor its gradient overflows.
    """
    terms = tf.nn.softplus(wrongness)
    return terms * tf.exp(-gamma * tf.nn.softplus(-wrongness)) if gamma else terms
