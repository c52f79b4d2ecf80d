"""How far the headline score could move on other documents of the same kind.

This is the Bayesian bootstrap: each draw gives every document a random weight. Drawing documents
with replacement would often lose all the rows of a rare label, which the CAIL measure then counts
as 1.0, and so would lift the whole interval above the score.

Weights alone cannot imagine a mistake that the rows lack, so a perfect score would seem certain.
A score from 0 to 1 therefore gets Jeffreys' prior: half a document all right, and half all wrong.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from trainer.data.corpus import Split
from trainer.tasks.row_blocks import row_blocks
from trainer.tasks.scorer import Scorer

LEVEL, DRAWS = 0.95, 1000
FEWEST_DOCUMENTS = 10  # With fewer, the interval comes out far too narrow.
_MOST_BUNDLES, _FEWEST_BUNDLES = 4096, 128
_MOST_SUMS = 1 << 24  # With many labels there are fewer bundles, to keep their sums within this.


def interval(
    scorer: Scorer, outputs: np.ndarray, split: Split, rows: np.ndarray
) -> dict[str, Any] | None:
    """The bootstrap interval of the headline metric, for the `outputs` of `rows`. It is seeded."""
    names, documents = np.unique(split.groups[rows], return_inverse=True)
    if len(names) < FEWEST_DOCUMENTS:
        return None
    sample = scorer.statistics(outputs[:1], split, rows[:1])
    if sample is None:
        return None
    random, width = np.random.default_rng(0), sample.shape[1]
    # Random bundles of whole documents vary in their sum as the documents do, at a bounded cost.
    most = np.clip(_MOST_SUMS // width, _FEWEST_BUNDLES, _MOST_BUNDLES)
    bundles = (random.permutation(len(names)) % most)[documents]
    statistics = _summed(scorer, outputs, split, rows, bundles, width)
    weights = random.standard_exponential((DRAWS, len(statistics)))
    draws = row_blocks(DRAWS, width)
    scores = np.concatenate([scorer.headline(weights[block] @ statistics) for block in draws])
    if not np.isfinite(scores).all():
        return None
    if scorer.IS_SHARE:
        seen = len(names) * weights.mean(axis=1)
        right, wrong = random.standard_gamma(0.5, (2, DRAWS))
        scores = (seen * scores + right) / (seen + right + wrong)
    low, high = np.quantile(scores, [(1 - LEVEL) / 2, (1 + LEVEL) / 2]).tolist()
    score = scorer.headline(statistics.sum(axis=0, keepdims=True)).item()
    return {
        "metric": scorer.names[0],
        "low": round(min(low, score), 6),
        "high": round(max(high, score), 6),
        "level": LEVEL,
        "documents": len(names),
    }


def _summed(
    scorer: Scorer,
    outputs: np.ndarray,
    split: Split,
    rows: np.ndarray,
    bundles: np.ndarray,
    width: int,
) -> np.ndarray:
    order, totals = np.argsort(bundles, kind="stable"), np.zeros((bundles.max() + 1, width))
    for block in row_blocks(len(rows), width):
        part = order[block]
        statistics = scorer.statistics(outputs[part], split, rows[part])
        assert statistics is not None
        present, starts = np.unique(bundles[part], return_index=True)
        totals[present] += np.add.reduceat(statistics, starts, dtype=float)
    return totals
