"""Each label's threshold, chosen for the whole score.

Choosing each for its own F1 does harm: a rare label gains a little F1 by firing on hundreds of
rows, and the micro-F1 pays for all of them.
"""

from __future__ import annotations

import numpy as np

from trainer.tasks.counts import Counts, widened

FEWEST_POSITIVES = 10  # A label with fewer in dev keeps the threshold that all share.
_GRID = (1 / (1 + np.exp(-np.arange(-50, 51) / 10))).astype(np.float32)  # 0.007 to 0.993
_HALF = len(_GRID) // 2


def tune(probabilities: np.ndarray, truth: np.ndarray) -> list[float]:
    """First the best shared threshold, then one label at a time until none gains."""
    known, positives = probabilities.shape[1], truth.sum(axis=0)
    if not positives[:known].any():
        return [0.5] * known
    right, predicted = _counts_above(widened(probabilities, truth), truth)
    labels = np.arange(truth.shape[1])

    def best(places: np.ndarray, near: int) -> int:
        """Of [thresholds, labels] places in the grid; of equal scores, the nearest to `near`."""
        scores = Counts(right[places, labels], predicted[places, labels], positives).cail_score()
        ties = np.flatnonzero(scores >= scores.max() - 1e-12)
        return int(ties[np.abs(ties - near).argmin()])

    places = np.arange(len(_GRID))[:, None]
    chosen, before = np.full(len(labels), best(places, _HALF)), None
    while before is None or (chosen != before).any():
        before = chosen.copy()
        for label in np.flatnonzero(positives[:known] >= FEWEST_POSITIVES):
            chosen[label] = best(np.where(labels == label, places, chosen), chosen[label])
    return [float(str(threshold)) for threshold in _GRID[chosen[:known]]]


def _counts_above(probabilities: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[thresholds, labels] the rows above each: the positive ones, and all."""

    def above(values: np.ndarray) -> np.ndarray:
        return len(values) - np.searchsorted(np.sort(values), _GRID, side="right")

    right = [above(column[its]) for column, its in zip(probabilities.T, truth.T, strict=True)]
    return np.stack(right, axis=1), np.stack([above(column) for column in probabilities.T], axis=1)
