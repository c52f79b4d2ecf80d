"""How well scores rank a label's rows above the others, or a query's answers above the rest."""

from __future__ import annotations

import numpy as np

METRICS = ("roc_auc", "average_precision")
DEPTH = 10  # of nDCG and MRR
_IDEAL = np.cumsum(1 / np.log2(np.arange(2, DEPTH + 2)))  # the best DCG of 1, 2… answers


def macro(scores: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    """Both metrics from [rows, labels] arrays, each a mean over the labels that it is defined for.

    They equal scikit-learn's `roc_auc_score` and `average_precision_score`, tied scores included.
    """
    if np.isnan(scores).any():
        return {}
    areas, precisions = [], []
    for label in np.flatnonzero(truth.any(axis=0)):
        ordered, positive = np.sort(scores[:, label]), np.sort(scores[truth[:, label], label])
        rows, positives = len(ordered), len(positive)
        below, not_above = (ordered.searchsorted(positive, side) for side in ("left", "right"))
        precisions.append(np.mean((positives - positive.searchsorted(positive)) / (rows - below)))
        if positives < rows:  # The Mann-Whitney statistic, in which a tie counts as a half.
            areas.append((np.mean(below + not_above) - positives) / (2 * (rows - positives)))
    found = zip(METRICS, (areas, precisions), strict=True)
    return {name: float(np.mean(values)) for name, values in found if values}


def by_chance(positives: np.ndarray, rows: int) -> dict[str, float]:
    """What `macro` gives where all rows have the same scores, from each label's positives."""
    shares = positives[positives > 0] / rows
    area = {"roc_auc": 0.5} if (shares < 1).any() else {}
    return area | ({"average_precision": float(shares.mean())} if len(shares) else {})


def by_answer(asked: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """[answers, 5] each one's share of its query, and its part of that query's nDCG, MRR, recall
    at 1 and recall. `asked` has the number of each one's query, ascending; `ranks` count from 1.
    """
    _, firsts, counts = np.unique(asked, return_index=True, return_counts=True)
    answers, best = counts.repeat(counts), np.minimum.reduceat(ranks, firsts).repeat(counts)
    found, ideal = ranks <= DEPTH, _IDEAL[np.minimum(answers, DEPTH) - 1]
    ndcg, mrr = found / np.log2(ranks + 1) / ideal, (found & (ranks == best)) / ranks
    return np.column_stack([1 / answers, ndcg, mrr, (ranks == 1) / answers, found / answers])
