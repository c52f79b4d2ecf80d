"""How far the headline score could move on other documents of the same kind.

This is the Bayesian bootstrap: each draw gives every document a random weight. Drawing documents
with replacement would often lose all the rows of a rare label, which the CAIL measure then counts
as 1.0, and so would lift the whole interval above the score.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from trainer.data.corpus import Split

if TYPE_CHECKING:
    from trainer.tasks.base import Task

LEVEL, DRAWS = 0.95, 1000
FEWEST_DOCUMENTS = 10  # With fewer, the interval comes out far too narrow.
_MOST_BUNDLES = 4096
_ROWS_AT_ONCE = 8192


def interval(
    task: Task, outputs: np.ndarray, split: Split, rows: np.ndarray
) -> dict[str, Any] | None:
    """The bootstrap interval of the headline metric, for the `outputs` of `rows`. It is seeded."""
    names, documents = np.unique(split.groups[rows], return_inverse=True)
    if len(names) < FEWEST_DOCUMENTS:
        return None
    random = np.random.default_rng(0)
    # Random bundles of whole documents vary in their sum as the documents do, at a bounded cost.
    bundles = (random.permutation(len(names)) % _MOST_BUNDLES)[documents]
    statistics = _summed(task, outputs, split, rows, bundles)
    if statistics is None:
        return None
    scores = task.headline(random.standard_exponential((DRAWS, len(statistics))) @ statistics)
    if not np.isfinite(scores).all():
        return None
    low, high = np.quantile(scores, [(1 - LEVEL) / 2, (1 + LEVEL) / 2]).tolist()
    return {
        "metric": task.headline_metric,
        "low": round(low, 6),
        "high": round(high, 6),
        "level": LEVEL,
        "documents": len(names),
    }


def _summed(
    task: Task, outputs: np.ndarray, split: Split, rows: np.ndarray, bundles: np.ndarray
) -> np.ndarray | None:
    order, totals = np.argsort(bundles, kind="stable"), None
    for first in range(0, len(rows), _ROWS_AT_ONCE):
        part = order[first : first + _ROWS_AT_ONCE]
        statistics = task.row_statistics(outputs[part], split, rows[part])
        if statistics is None:
            return None
        if totals is None:
            totals = np.zeros((bundles.max() + 1, statistics.shape[1]))
        present, starts = np.unique(bundles[part], return_index=True)
        totals[present] += np.add.reduceat(statistics, starts, dtype=float)
    return totals
