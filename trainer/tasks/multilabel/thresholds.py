"""Each label's threshold, chosen for the whole score.

Choosing each for its own F1 does harm: a rare label gains a little F1 by firing on hundreds of
rows, and the micro-F1 pays for all of them.
"""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from trainer.tasks.counts import Counts

FEWEST_POSITIVES = 20  # A label with fewer in dev keeps the threshold that all share.
_BLUR = 0.4  # in standard deviations of a label's logits
_LOGITS = np.arange(-50, 51) / 10
_GRID = (1 / (1 + np.exp(-_LOGITS))).astype(np.float32)  # 0.007 to 0.993
_HALF = len(_GRID) // 2
_MIDPOINTS = np.concatenate([[0], (_GRID[:-1] + _GRID[1:]) / 2, [1]], dtype=np.float32)


def to_levels(probabilities: np.ndarray) -> np.ndarray:
    """How many of the possible thresholds each probability is above: all that a decision needs."""
    levels, above = np.zeros(probabilities.shape, np.uint8), probabilities > _GRID[0]
    levels[above] = np.searchsorted(_GRID, probabilities[above])
    return levels


def from_levels(levels: np.ndarray) -> np.ndarray:
    """Probabilities that are above the same thresholds."""
    return _MIDPOINTS[levels]


def tune(
    blocks: Iterable[tuple[np.ndarray, np.ndarray]], absent_is_perfect: bool = False
) -> list[float]:
    """From the probabilities and the multi-hot truth of each block of rows.

    First the best shared threshold, then one label at a time until none gains.
    """
    exact, positives, deviations = _summarised(blocks)
    known = len(deviations)
    if not positives[:known].any():
        return [0.5] * known
    blurred, labels = _blur(deviations) @ exact, np.arange(len(positives))
    f1 = Counts(blurred[0], blurred[1], positives).f1(absent=1.0)

    def best(sums: np.ndarray, near: int) -> int:
        """Of [3, thresholds] right, predicted and summed F1; of equal scores, the nearest."""
        scores = 2 * sums[0] / (sums[1] + positives.sum()) + sums[2] / len(labels)
        ties = np.flatnonzero(scores >= scores.max() - 2e-12)
        return int(ties[np.abs(ties - near).argmin()])

    table = np.concatenate([blurred, f1[None]])  # [3, thresholds, labels]
    chosen, before = np.full(len(labels), best(table.sum(axis=2), _HALF)), None
    while before is None or (chosen != before).any():
        before, totals = chosen.copy(), table[:, chosen, labels].sum(axis=1)
        for label in np.flatnonzero(positives[:known] >= FEWEST_POSITIVES):
            options = (totals - table[:, chosen[label], label])[:, None] + table[:, :, label]
            chosen[label] = best(options, chosen[label])
            totals = options[:, chosen[label]]

    def score(places: np.ndarray | int) -> np.ndarray:
        right, predicted = exact[:, places, labels]
        return Counts(right, predicted, positives).score(absent_is_perfect)

    if score(chosen) < score(_HALF):
        return [0.5] * known
    return [float(str(threshold)) for threshold in _GRID[chosen[:known]]]


def _summarised(
    blocks: Iterable[tuple[np.ndarray, np.ndarray]],
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """[2, thresholds, labels] the rows above each, the positive ones and all; each label's
    positives; and the deviation of each output's logit, clipped to the thresholds' range.
    """
    count = 0
    for probabilities, truth in blocks:
        if not count:
            by_level = np.zeros((2, len(_GRID), truth.shape[1]), np.int32)
            positives, moments = (
                np.zeros(truth.shape[1], int),
                np.zeros((2, probabilities.shape[1])),
            )
        count, positives = count + len(truth), positives + np.count_nonzero(truth, axis=0)
        rows, labels = np.nonzero(probabilities > _GRID[0])  # With many labels, few are.
        values = probabilities[rows, labels]
        levels, right = np.searchsorted(_GRID, values) - 1, truth[rows, labels]
        np.add.at(by_level[0], (levels[right], labels[right]), 1)
        np.add.at(by_level[1], (levels, labels), 1)
        # Rounded as compacted outputs are, so that both give the same thresholds.
        inside = np.minimum(from_levels(levels + 1), _GRID[-1]).astype(float)
        raised = np.log(inside / (1 - inside)) - _LOGITS[0]
        moments += [np.bincount(labels, raised**power, moments.shape[1]) for power in (1, 2)]
    mean, square = moments / count
    above = np.cumsum(by_level[:, ::-1], axis=1, dtype=np.int32)[:, ::-1]
    return above, positives, np.sqrt(np.maximum(square - mean**2, 0))


def _blur(deviations: np.ndarray) -> np.ndarray:
    """Weights that average each threshold's counts with its neighbours'.

    A sharp peak in the score is the luck of a few rows, and a broad one holds on new texts.
    """
    width = _BLUR * np.median(deviations) + 1e-3
    weights = np.exp(-0.5 * np.square((_LOGITS[:, None] - _LOGITS) / width))
    return weights / weights.sum(axis=1, keepdims=True)
