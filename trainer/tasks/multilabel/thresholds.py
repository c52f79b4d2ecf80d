"""Each label's threshold, chosen for the whole score.

Choosing each for its own F1 does harm: a rare label gains a little F1 by firing on hundreds of
rows, and the micro-F1 pays for all of them.
"""

from __future__ import annotations

import numpy as np

from trainer.tasks.counts import Counts, widened

FEWEST_POSITIVES = 20  # A label with fewer in dev keeps the threshold that all share.
_BLUR = 0.4  # in standard deviations of a label's logits
_LOGITS = np.arange(-50, 51) / 10
_GRID = (1 / (1 + np.exp(-_LOGITS))).astype(np.float32)  # 0.007 to 0.993
_HALF = len(_GRID) // 2


def tune(probabilities: np.ndarray, truth: np.ndarray) -> list[float]:
    """First the best shared threshold, then one label at a time until none gains."""
    known, positives = probabilities.shape[1], truth.sum(axis=0)
    if not positives[:known].any():
        return [0.5] * known
    exact = _counts_above(widened(probabilities, truth), truth)
    blurred, labels = _blur(probabilities) @ exact, np.arange(truth.shape[1])

    def score(counts: np.ndarray, places: np.ndarray | int) -> np.ndarray:
        right, predicted = counts[:, places, labels]
        return Counts(right, predicted, positives).cail_score()

    def best(places: np.ndarray, near: int) -> int:
        """Of [thresholds, labels] places in the grid; of equal scores, the nearest to `near`."""
        scores = score(blurred, places)
        ties = np.flatnonzero(scores >= scores.max() - 1e-12)
        return int(ties[np.abs(ties - near).argmin()])

    places = np.arange(len(_GRID))[:, None]
    chosen, before = np.full(len(labels), best(places, _HALF)), None
    while before is None or (chosen != before).any():
        before = chosen.copy()
        for label in np.flatnonzero(positives[:known] >= FEWEST_POSITIVES):
            chosen[label] = best(np.where(labels == label, places, chosen), chosen[label])
    if score(exact, chosen) < score(exact, _HALF):
        return [0.5] * known
    return [float(str(threshold)) for threshold in _GRID[chosen[:known]]]


def _counts_above(probabilities: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """[2, thresholds, labels] the rows above each: the positive ones, and all."""

    def above(values: np.ndarray) -> np.ndarray:
        return len(values) - np.searchsorted(np.sort(values), _GRID, side="right")

    right = [above(column[true]) for column, true in zip(probabilities.T, truth.T, strict=True)]
    return np.array([right, [above(column) for column in probabilities.T]]).swapaxes(1, 2)


def _blur(probabilities: np.ndarray) -> np.ndarray:
    """Weights that average each threshold's counts with its neighbours'.

    A sharp peak in the score is the luck of a few rows, and a broad one holds on new texts.
    """
    inside = np.clip(probabilities, _GRID[0], _GRID[-1])
    width = _BLUR * np.median(np.log(inside / (1 - inside)).std(axis=0)) + 1e-3
    weights = np.exp(-0.5 * np.square((_LOGITS[:, None] - _LOGITS) / width))
    return weights / weights.sum(axis=1, keepdims=True)
