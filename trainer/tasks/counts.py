"""Precision, recall and F1, from each label's counts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Counts:
    right: np.ndarray  # [labels]
    predicted: np.ndarray
    positives: np.ndarray

    @classmethod
    def of(cls, truth: np.ndarray, chosen: np.ndarray) -> Counts:
        """From boolean [rows, labels]. Labels that only `truth` has are never predicted."""
        chosen = np.pad(chosen, [(0, 0), (0, truth.shape[1] - chosen.shape[1])])
        return cls((truth & chosen).sum(axis=0), chosen.sum(axis=0), truth.sum(axis=0))

    @property
    def present(self) -> np.ndarray:
        return self.predicted + self.positives > 0

    def f1(self, absent: float = 0.0) -> np.ndarray:
        return _ratio(2 * self.right, self.predicted + self.positives, absent)

    def micro_f1(self, absent: float = 0.0) -> float:
        return float(_ratio(2 * self.right.sum(), (self.predicted + self.positives).sum(), absent))

    def cail_score(self) -> float:
        """CAIL 2019's measure, in which a label absent from truth and prediction has F1 1."""
        return (self.micro_f1(absent=1.0) + float(self.f1(absent=1.0).mean())) / 2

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


def _ratio(part: np.ndarray, whole: np.ndarray, otherwise: float) -> np.ndarray:
    return np.where(whole > 0, part / np.maximum(whole, 1), otherwise)
