"""Accuracy and its kin, and the scores of the positive label."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from trainer.data.labels import listed
from trainer.data.split import Split
from trainer.errors import UsageError
from trainer.tasks import calibration, ranking
from trainer.tasks.calibration import Calibration
from trainer.tasks.classify import abstention
from trainer.tasks.counts import Counts
from trainer.tasks.label_scorer import LabelScorer, belief, cross_entropies

_POSITIVE = {"1", "1.0", "+1", "true", "yes", "positive", "pos", "label_1"}


class ClassScorer(LabelScorer):
    ONE_LABEL = True
    absent_label = "left out of macro_f1"

    @property
    def positive(self) -> int | None:
        """The place of the positive label. Of more than two, none is positive unless named."""
        labels, known = self.card.labels, {**self.card.tuned, **self.card.details}
        if named := self.options.positive_label or known.get("positive_label"):
            return labels.index(named)
        return positive_of(labels, (0, 0)) if len(labels) == 2 else None

    def assumed(self, split: Split) -> dict[str, Any]:
        """A model from elsewhere, or from an earlier release, may name no positive label."""
        labels = self.card.labels
        if (named := self.options.positive_label) and named not in labels:
            raise UsageError(
                f"--positive-label {named} is not one of the model's labels. "
                f"Choose from: {listed(labels)}"
            )
        if len(labels) != 2:
            return {}
        return {"positive_label": labels[positive_of(labels, split.label_counts.tolist())]}

    def to_bytes(self, probabilities: np.ndarray) -> np.ndarray:
        """Four more bytes hold the highest score exactly, since abstaining depends on it."""
        levels = (probabilities * 254).astype(np.uint8)
        levels[np.arange(len(levels)), probabilities.argmax(axis=1)] += 1  # so that it has no tie
        return np.hstack([levels, probabilities.max(axis=1)[:, None].astype("<f4").view(np.uint8)])

    def from_bytes(self, levels: np.ndarray) -> np.ndarray:
        levels, highest = np.hsplit(levels, [len(self.card.labels)])
        found = levels / np.float32(255)
        if highest.size:  # A checkpoint of format 3 may lack it.
            found[np.arange(len(found)), levels.argmax(axis=1)] = highest.copy().view("<f4")[:, 0]
        return found

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        return probabilities.argmax(axis=1)[:, None] == np.arange(probabilities.shape[1])

    def metrics(self, outputs: np.ndarray, split: Split, rows: np.ndarray) -> dict[str, Any]:
        counts = self.counts(outputs, split, rows)
        return {
            "examples": len(rows),
            **self.count_metrics(counts),
            **({} if self.positive is None else {"positive_label": split.labels[self.positive]}),
            "per_label": counts.per_label(split.labels),
        }

    def count_metrics(self, counts: Counts) -> dict[str, float]:
        found = {
            "accuracy": float(counts.micro_f1()),  # They are equal when each row has one label.
            "macro_f1": float(counts.f1()[counts.present].mean()),
        }
        if np.count_nonzero(counts.positives) > 1:
            found["mcc"] = counts.mcc()
        if self.positive is not None and counts.present[self.positive]:
            found["f1"] = float(counts.f1()[self.positive])
        return found

    def row_losses(self, probabilities: np.ndarray, split: Split, rows: np.ndarray) -> np.ndarray:
        holders, labels = split.positives(rows)
        known, losses = labels < len(self.card.labels), np.zeros(len(rows), np.float32)
        losses[holders[known]] = cross_entropies(probabilities[holders[known], labels[known]])
        return losses

    def rows_with_loss(self, split: Split, rows: np.ndarray) -> int:
        """A row whose label the model lacks would have an infinite loss."""
        return int((split.positives(rows)[1] < len(self.card.labels)).sum())

    @property
    def ranked_labels(self) -> slice:
        return slice(None) if self.positive is None else slice(self.positive, self.positive + 1)

    def why_undefined(self, metric: str, split: Split) -> str | None:
        if metric == "mcc" and np.count_nonzero(split.label_counts) < 2:
            return "they all have the same label. Add other rows, or choose another metric"
        if metric == "f1" and self.positive is None:
            return (
                f"it is the F1 of one label, and there are {len(self.card.labels):,}. Name one "
                "with --positive-label, or choose macro_f1"
            )
        if metric == "f1" and not split.label_counts[self.ranked_labels].any():
            return (
                f"none has the positive label, {listed(split.labels[self.ranked_labels])}. "
                "Add such rows, or name another with --positive-label"
            )
        return super().why_undefined(metric, split)

    def title(self, metric: str) -> str:
        if self.positive is None or metric not in ("f1", *ranking.METRICS):
            return metric
        return f"{metric} of the label {listed(self.card.labels[self.ranked_labels])}"

    def majority(self, train: Split) -> np.ndarray:
        return train.label_counts.argmax(0, keepdims=True)

    def headline(self, totals: np.ndarray) -> np.ndarray:
        return Counts.from_totals(totals).micro_f1()

    def confusion(self, outputs: np.ndarray, split: Split) -> np.ndarray:
        rows, truth = split.positives(np.arange(len(split)))
        counts = np.zeros((len(split.labels),) * 2, np.int64)
        np.add.at(counts, (truth, self.expanded(outputs).argmax(axis=1)[rows]), 1)
        return counts

    @property
    def calibrates(self) -> bool:
        return bool(self.options.calibrate)

    def fit(self, probabilities: np.ndarray, truth: np.ndarray) -> calibration.Fit:
        return calibration.of_softmax(probabilities, truth)

    def scaled(self, by: Calibration, probabilities: np.ndarray) -> np.ndarray:
        return by.softmax(probabilities)

    def claims(self, probabilities: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return probabilities.max(axis=1), truth[np.arange(len(truth)), probabilities.argmax(axis=1)]

    @property
    def promises(self) -> bool:
        return self.options.target_precision is not None

    @property
    def threshold(self) -> float | None:
        """The model abstains where its highest score is below this."""
        return self.card.tuned.get("abstention", {}).get("threshold")

    def check_dev(self, dev: Split | None) -> None:
        """Raise if even a flawless model could not promise --target-precision on so few rows."""
        target, rows = self.options.target_precision, len(dev or ())
        if target and rows < (fewest := abstention.fewest_rows(target)):
            raise UsageError(
                f"--target-precision {target:g} needs at least {fewest:,} dev rows, if the model "
                f"gets them all right, and there are {rows:,}. Each mistake calls for more. Give a "
                "larger --dev or --dev-fraction, or a lower target."
            )

    def promise(self, outputs: np.ndarray, split: Split, rows: np.ndarray) -> dict[str, Any]:
        scores, right = self._answers(outputs, split, rows)
        return {"abstention": abstention.promise(scores, right, self.options.target_precision)}

    def trust(
        self, outputs: np.ndarray, split: Split, rows: np.ndarray, fitted_here: bool
    ) -> dict[str, Any]:
        """The rows that chose the threshold would flatter its precision, so they give none."""
        found = super().trust(outputs, split, rows, fitted_here)
        if self.threshold is None:
            return found
        scores, right = self._answers(outputs, split, rows)
        right = right[scores >= self.threshold]
        precision = float(right.mean()) if len(right) and not fitted_here else None
        met = {"answered": len(right) / len(rows), "precision": precision}
        return found | {"abstention": self.card.tuned["abstention"] | met}

    def _answers(self, outputs: np.ndarray, split: Split, rows: np.ndarray) -> list[np.ndarray]:
        """Each row's highest score, and whether that label is right."""
        parts = (self.claims(*block) for block in self.blocks(outputs, split, rows))
        nothing = np.zeros(0, np.float32), np.zeros(0, bool)
        return [np.concatenate(each) for each in zip(nothing, *parts, strict=True)]

    def suspects(self, outputs: np.ndarray, split: Split, trained_on: bool) -> list[dict[str, Any]]:
        """Another label is suggested wherever an opinion prefers one."""
        opinions, (rows, given) = self.opinions(outputs, split, trained_on), split.positives()
        beliefs = belief(opinions)
        doubts = 1 - beliefs[rows, given]
        beliefs[rows, given] = np.where((opinions.argmax(axis=2) == given).all(axis=0), 2, -1)
        return [
            {"label": split.labels[own], "suggested": split.labels[other], "score": doubt}
            for own, other, doubt in zip(given, beliefs.argmax(1), doubts.tolist(), strict=True)
        ]


def positive_of(labels: Sequence[str], counts: Sequence[int]) -> int:
    """Of two labels, the one whose name says so; or else the rarer; or else the second."""
    return min((1, 0), key=lambda at: (labels[at].casefold() not in _POSITIVE, counts[at]))
