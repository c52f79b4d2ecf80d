"""One number for each row, such as the similarity of a pair, by squared error or logistic loss."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np

from trainer.errors import UsageError
from trainer.nn.weight import Weight
from trainer.tasks.base import (
    Card,
    Encoder,
    Examples,
    Row,
    Scaling,
    Setup,
    Split,
    Task,
    Training,
    tf,
)
from trainer.tasks.exporter import Exporter
from trainer.tasks.head_match import HeadMatch
from trainer.tasks.predictions import Predictions, short
from trainer.tasks.published import REGRESSION
from trainer.tasks.regress.published import ACTIVATIONS
from trainer.tasks.regress.scorer import NumberScorer


class Regress(Task):
    def configure(self, setup: Setup) -> Card:
        if not self.options.logistic:
            return self.card
        train = setup.corpus.train
        values = train.targets(np.arange(len(train)))[:, 0]
        if len(outside := np.flatnonzero((values < 0) | (values > 1))):
            raise UsageError(
                f"--logistic takes targets from 0 to 1, and {train.where(outside[0])} has "
                f"{values[outside[0]]:g}. Scale them, or remove the flag."
            )
        return self.card.with_details(activation="Sigmoid")

    def for_training(self, train: Split) -> Self:
        values, scaling = train.get("target").astype(float), None
        if self.options.standardize and not self.options.logistic:
            scaling = Scaling(float(values.mean()), float(values.std()) or 1.0)
        bias = _scaled(values, scaling).mean(axis=0, dtype=float)
        if self.options.logistic:  # The log odds, which half a row of each kind keeps finite.
            bias = np.log((bias * len(train) + 0.5) / ((1 - bias) * len(train) + 0.5))
        return dataclasses.replace(self, training=Training(output_bias=bias, scaling=scaling))

    def head_match(self, earlier: Card, head: Sequence[Weight]) -> HeadMatch | None:
        if not self.head_fits(dataclasses.replace(earlier, details=self.card.details)):
            return None
        if self.options.logistic:
            return HeadMatch(remarks=("It learns by the logistic loss, and gives probabilities.",))
        activation = earlier.details.get("activation")
        dropped = f"Its {activation} is dropped: the output learns the data's own numbers."
        return HeadMatch(remarks=(dropped,) if activation else ())

    def examples(self, split: Split, rows: np.ndarray, seed: int, epoch: int) -> Examples:
        truth = _scaled(split.targets(rows), self.training.scaling)
        return Examples(split.take(rows), {"truth": truth}, len(rows))

    def count(self, split: Split, rows: np.ndarray, seed: int, epoch: int) -> int:
        return len(rows)

    def loss(self, encoder: Encoder, targets: Mapping[str, tf.Tensor]) -> tf.Tensor:
        found = self.logits(encoder, 1)
        if self.options.logistic:
            return tf.nn.softplus(found) - found * targets["truth"]
        return tf.square(found - targets["truth"])

    def infer(self, encoder: Encoder) -> tf.Tensor:
        found, scaling = self.logits(encoder, 1), self.training.scaling
        if self._activation != "Identity":
            return {"Sigmoid": tf.sigmoid, "Tanh": tf.tanh}[self._activation](found)
        return found * scaling.deviation + scaling.mean if scaling else found

    def predictions(self, outputs: np.ndarray, rows: Sequence[Row]) -> Predictions:
        return Predictions({"label": short(outputs[:, 0])})

    @cached_property
    def scorer(self) -> NumberScorer:
        return NumberScorer(self.card, self.options, self.infer)

    @property
    def exporter(self) -> Exporter:
        if self.card.head != "cls":
            return Exporter()
        config: dict[str, Any] = {"problem_type": REGRESSION}
        # Without this, a `CrossEncoder` applies a sigmoid.
        if self.card.input.get("paired") or self._activation != "Identity":
            name = f"torch.nn.modules.{ACTIVATIONS[self._activation]}.{self._activation}"
            config["sentence_transformers"] = {"activation_fn": name}
        return Exporter(kind="sequence_classifier", outputs=("value",), config=config)

    @property
    def _activation(self) -> str:
        """That of a published cross-encoder, or of the logistic loss."""
        return self.card.details.get("activation", "Identity")


def _scaled(values: np.ndarray, scaling: Scaling | None) -> np.ndarray:
    mean, deviation = scaling or (0.0, 1.0)
    return ((values.astype(float) - mean) / deviation).astype(np.float32)
