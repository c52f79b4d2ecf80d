"""Scores that mean what they say: of the rows scored 0.9, nine in ten are right.

One label a row gets temperature scaling (Guo et al. 2017), and several get Platt scaling with one
scale and shift for all labels. Neither changes the order of a row's labels, and both fold into the
output layer, so that whatever runs the stored model is calibrated.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

FEWEST_ROWS = 50
MOST_CELLS = 1 << 23  # Of a larger dev split, a sample is enough for two numbers.
_SCALES = (1 / 16, 16.0)
_BINS = 15
_FLOAT = np.finfo(np.float32)


class Calibration(NamedTuple):
    """The calibrated logits are `logits * scale + shift`."""

    scale: float = 1.0
    shift: float = 0.0

    def softmax(self, probabilities: np.ndarray) -> np.ndarray:
        return _softmax(_logs(probabilities) * self.scale)[0].astype(np.float32)

    def sigmoid(self, probabilities: np.ndarray) -> np.ndarray:
        return _sigmoid(_logits(probabilities) * self.scale + self.shift).astype(np.float32)


class Fit(NamedTuple):
    calibration: Calibration
    helps: bool  # whether there are rows enough, and it gains more on them than chance would


def of_softmax(probabilities: np.ndarray, truth: np.ndarray) -> Fit:
    """From two [rows, labels]. A row that has none of these labels, or all, has no say."""
    known = truth.any(axis=1) & ~truth.all(axis=1)
    logs, truth = _logs(probabilities[known]), truth[known]
    # As by Laplace's rule, some doubt is left: a flawless dev would ask for an infinite scale.
    doubt, rivals = 1 / (len(logs) + 2), logs.max(axis=1, where=~truth, initial=-np.inf)
    target = (1 - doubt) * logs[truth].sum() + doubt * rivals.sum()

    def loss(values: np.ndarray) -> tuple[float, list[float]]:
        found, log_totals = _softmax(logs * values[0])
        return log_totals.sum() - values[0] * target, [(found * logs).sum() - target]

    return _fitted(loss, [_SCALES], len(logs))


def of_sigmoid(probabilities: np.ndarray, truth: np.ndarray) -> Fit:
    """From two [rows, labels], with the softened targets of Platt (1999)."""
    logits, positives = _logits(probabilities), np.count_nonzero(truth)
    targets = np.where(truth, 1 - 1 / (positives + 2), 1 / (truth.size - positives + 2))

    def loss(values: np.ndarray) -> tuple[float, list[float]]:
        moved = logits * values[0] + values[1]
        logs = _log_sigmoid(moved)
        errors, total = np.exp(logs) - targets, (moved - logs - targets * moved).sum()
        return total, [(errors * logits).sum(), errors.sum()]

    return _fitted(loss, [_SCALES, (-np.inf, np.inf)], len(truth))


def from_logits(logits: np.ndarray, one_label: bool) -> np.ndarray:
    return _softmax(logits - logits.max(axis=1)[:, None])[0] if one_label else _sigmoid(logits)


def reliability(parts: Iterable[tuple[np.ndarray, np.ndarray]]) -> dict[str, Any] | None:
    """The expected calibration error and its curve, from scores and whether each came true."""
    sums = np.zeros((3, _BINS))
    for scores, right in parts:
        bins = np.minimum(scores.astype(float) * _BINS, _BINS - 1).astype(int)
        sums += [np.bincount(bins, weights, _BINS) for weights in (None, scores, right)]
    if not (total := sums[0].sum()):
        return None
    return {
        "error": round(float(np.abs(sums[1] - sums[2]).sum() / total), 4),
        "curve": [
            {"count": int(n), "score": round(scores / n, 4), "right": round(right / n, 4)}
            for n, scores, right in sums.T.tolist()
            if n
        ],
    }


def _fitted(
    loss: Callable[[np.ndarray], tuple[float, list[float]]],
    bounds: list[tuple[float, float]],
    rows: int,
) -> Fit:
    """A parameter must gain a nat to count, as by Akaike's criterion."""
    from scipy.optimize import minimize  # It is slow to import.

    start = np.array(Calibration()[: len(bounds)])
    found = minimize(loss, start, jac=True, bounds=bounds, options={"ftol": 1e-12})
    gain = loss(start)[0] - found.fun
    return Fit(Calibration(*found.x.tolist()), rows >= FEWEST_ROWS and bool(gain > len(start)))


def _logs(probabilities: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(probabilities, _FLOAT.tiny), dtype=float)


def _logits(probabilities: np.ndarray) -> np.ndarray:
    return _logs(probabilities) - _logs(np.maximum(1 - probabilities, _FLOAT.epsneg))


def _sigmoid(logits: np.ndarray) -> np.ndarray:
    return np.exp(_log_sigmoid(logits))


def _log_sigmoid(logits: np.ndarray) -> np.ndarray:
    """Several times as fast as `logaddexp`, which NumPy does not vectorise."""
    return np.minimum(logits, 0) - np.log1p(np.exp(-np.abs(logits)))


def _softmax(logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """And the log of each row's total. No value is above 0, nor are all of a row's far below."""
    powers = np.exp(logs)
    totals = powers.sum(axis=1, keepdims=True)
    return powers / totals, np.log(totals)
