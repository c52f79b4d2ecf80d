"""One number for each row, such as the similarity of a pair, by squared error or logistic loss."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from trainer.data.corpus import Split
from trainer.data.rows import Row
from trainer.errors import UsageError
from trainer.machine.quiet import tf
from trainer.nn.architecture import TransformersClasses
from trainer.nn.encoder import Encoder
from trainer.nn.weight import Weight
from trainer.tasks.base import Examples, Scaling, Setup, Task, sequence_classifier
from trainer.tasks.card import Card
from trainer.tasks.head_match import HeadMatch
from trainer.tasks.mistakes import Mistake
from trainer.tasks.published import REGRESSION
from trainer.tasks.regress.published import ACTIVATIONS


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

    def for_training(self, train: Split) -> Task:
        if self.options.logistic or not self.options.standardize:
            return self
        values = train.targets(np.arange(len(train))).astype(float)
        return dataclasses.replace(
            self, scaling=Scaling(float(values.mean()), float(values.std()) or 1.0)
        )

    def head_match(self, earlier: Card, head: Sequence[Weight]) -> HeadMatch | None:
        if not self.head_fits(dataclasses.replace(earlier, details=self.card.details)):
            return None
        if self.options.logistic:
            return HeadMatch(remarks=("It learns by the logistic loss, and gives probabilities.",))
        activation = earlier.details.get("activation")
        dropped = f"Its {activation} is dropped: the output learns the data's own numbers."
        return HeadMatch(remarks=(dropped,) if activation else ())

    def examples(self, split: Split, rows: np.ndarray, seed: int, epoch: int) -> Examples:
        return Examples(split.take(rows), {"truth": self._scaled(split.targets(rows))}, len(rows))

    def loss(self, encoder: Encoder, targets: Mapping[str, tf.Tensor]) -> tf.Tensor:
        found = self.logits(encoder, 1)
        if self.options.logistic:
            return tf.nn.softplus(found) - found * targets["truth"]
        return tf.square(found - targets["truth"])

    def infer(self, encoder: Encoder) -> tf.Tensor:
        found = self.logits(encoder, 1)
        if self._activation != "Identity":
            return {"Sigmoid": tf.sigmoid, "Tanh": tf.tanh}[self._activation](found)
        return found * self.scaling.deviation + self.scaling.mean if self.scaling else found

    def output_bias(self, train: Split) -> np.ndarray:
        mean = self._scaled(train.targets(np.arange(len(train)))).mean(axis=0, dtype=float)
        if self.options.logistic:  # The log odds, which half a row of each kind keeps finite.
            return np.log((mean * len(train) + 0.5) / ((1 - mean) * len(train) + 0.5))
        return mean

    @property
    def _activation(self) -> str:
        """That of a published cross-encoder, or of the logistic loss."""
        return self.card.details.get("activation", "Identity")

    def _scaled(self, values: np.ndarray) -> np.ndarray:
        mean, deviation = self.scaling or (0.0, 1.0)
        return ((values.astype(float) - mean) / deviation).astype(np.float32)

    def predictions(self, outputs: np.ndarray, rows: Sequence[Row]) -> list[dict[str, Any]]:
        return [{"label": float(str(value))} for value in outputs[:, 0]]

    def metrics(self, outputs: np.ndarray, split: Split, rows: np.ndarray) -> dict[str, Any]:
        ours, truth = outputs[:, 0].astype(float), split.targets(rows)[:, 0].astype(float)
        return {
            "examples": len(rows),
            "pearson": float(self.headline(_moments(ours, truth).sum(axis=0))),
            "spearman": float(self.headline(_moments(_ranks(ours), _ranks(truth)).sum(axis=0))),
            "rmse": float(np.sqrt(_squared_error(ours, split, rows))),
        }

    def raw_metrics(self, outputs: np.ndarray, split: Split, rows: np.ndarray) -> dict[str, float]:
        return {"loss": _squared_error(outputs[:, 0], split, rows)}

    def majority(self, train: Split) -> np.ndarray:
        return train.targets(np.arange(len(train))).mean(axis=0, dtype=float)

    def majority_in_words(self, majority: np.ndarray) -> str:
        return f"the training mean, {majority[0]:.4g}"

    def baseline(self, majority: np.ndarray, split: Split, rows: np.ndarray) -> dict[str, Any]:
        """A constant has no correlation."""
        error = _squared_error(majority, split, rows)
        return {"rmse": error**0.5, "loss": error}

    def row_statistics(self, outputs: np.ndarray, split: Split, rows: np.ndarray) -> np.ndarray:
        return _moments(outputs[:, 0].astype(float), split.targets(rows)[:, 0].astype(float))

    def headline(self, totals: np.ndarray) -> np.ndarray:
        """The correlation; 0 where either side is constant."""
        _, x, y, xx, yy, xy = np.moveaxis(totals / totals[..., :1], -1, 0)
        varies = (xx - x * x > 1e-12 * xx) & (yy - y * y > 1e-12 * yy)
        spread = np.sqrt(np.where(varies, (xx - x * x) * (yy - y * y), 1))
        return np.where(varies, np.clip((xy - x * y) / spread, -1, 1), 0.0)

    def mistakes(self, outputs: np.ndarray, split: Split, most: int) -> list[Mistake]:
        ours, truth = outputs[:, 0], split.targets(np.arange(len(split)))[:, 0]
        worst = np.argsort(-np.abs(ours - truth), kind="stable")[:most].tolist()
        return [Mistake(row, (f"{truth[row]:.4g}",), (f"{ours[row]:.4g}",)) for row in worst]

    def transformers_config(self, classes: TransformersClasses) -> dict[str, Any]:
        if self.card.head != "cls":
            return super().transformers_config(classes)
        config = sequence_classifier(classes, REGRESSION, ("value",))
        # Without this, a `CrossEncoder` applies a sigmoid.
        if self.card.input.get("paired") or self._activation != "Identity":
            name = f"torch.nn.modules.{ACTIVATIONS[self._activation]}.{self._activation}"
            config["sentence_transformers"] = {"activation_fn": name}
        return config


def _squared_error(ours: np.ndarray, split: Split, rows: np.ndarray) -> float:
    return float(np.mean((ours.astype(float) - split.targets(rows)[:, 0]) ** 2))


def _moments(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.stack([np.ones_like(x), x, y, x * x, y * y, x * y], axis=1)


def _ranks(values: np.ndarray) -> np.ndarray:
    """The rank of each value. Equal values share the mean of their ranks."""
    _, groups, sizes = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(sizes) - (sizes - 1) / 2)[groups]
