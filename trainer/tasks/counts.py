"""Precision, recall, F1 and MCC, from each label's counts."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Counts:
    """Label counts. Each is [labels], or [resamples, labels] in a bootstrap."""

    right: np.ndarray
    predicted: np.ndarray
    positives: np.ndarray

    @classmethod
    def of(cls, truth: np.ndarray, chosen: np.ndarray) -> Counts:
        """From two multi-hot [rows, labels]."""
        chosen = widened(chosen, truth)
        return cls(*(np.count_nonzero(marks, axis=0) for marks in (truth & chosen, chosen, truth)))

    @classmethod
    def summed(cls, parts: Iterable[Counts]) -> Counts:
        return functools.reduce(
            lambda a, b: cls(
                a.right + b.right, a.predicted + b.predicted, a.positives + b.positives
            ),
            parts,
        )

    @classmethod
    def from_totals(cls, totals: np.ndarray) -> Counts:
        """Counts from sums of `row_counts`."""
        return cls(*np.split(totals, 3, axis=-1))

    @property
    def present(self) -> np.ndarray:
        return self.predicted + self.positives > 0

    def f1(self, absent: float = 0.0) -> np.ndarray:
        return _ratio(2 * self.right, self.predicted + self.positives, absent)

    def micro_f1(self, absent: float = 0.0) -> np.ndarray:
        return _ratio(2 * self.right.sum(-1), (self.predicted + self.positives).sum(-1), absent)

    def score(self, absent_is_perfect: bool) -> np.ndarray:
        """The mean of micro-F1 and macro-F1, over the labels in the truth or the predictions.

        In CAIL 2019's measure, the other labels count too, with an F1 of 1.
        """
        if absent_is_perfect:
            return (self.micro_f1(absent=1.0) + self.f1(absent=1.0).mean(-1)) / 2
        return (self.micro_f1() + _ratio(self.f1().sum(-1), self.present.sum(-1), 0.0)) / 2

    def mcc(self) -> float:
        """Matthews' correlation, for one label a row. A constant answer has 0, as in sklearn."""
        predicted, positives = self.predicted.astype(float), self.positives.astype(float)
        rows = positives.sum()
        spread = (rows**2 - predicted @ predicted) * (rows**2 - positives @ positives)
        covariance = self.right.sum() * rows - predicted @ positives
        return float(covariance / np.sqrt(spread)) if spread else 0.0

    def per_label(self, labels: Sequence[str]) -> dict[str, dict[str, float]]:
        columns = {
            "precision": _ratio(self.right, self.predicted, 0.0),
            "recall": _ratio(self.right, self.positives, 0.0),
            "f1": self.f1(),
            "support": self.positives,
            "predicted": self.predicted,
        }
        return {
            label: {name: values[i].item() for name, values in columns.items()}
            for i, label in enumerate(labels)
        }


def row_counts(truth: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """[rows, 3 * labels]: right, predicted and true, from two multi-hot [rows, labels]."""
    chosen = widened(chosen, truth)
    return np.hstack([truth & chosen, chosen, truth])


def widened(values: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """`values`, with zeros added for the labels that only `truth` has."""
    missing = truth.shape[1] - values.shape[1]
    return np.pad(values, [(0, 0), (0, missing)]) if missing else values


def _ratio(part: np.ndarray, whole: np.ndarray, otherwise: float) -> np.ndarray:
    return np.where(whole > 0, part / np.where(whole > 0, whole, 1), otherwise)
