"""The lowest score at which a classifier's answers still have the precision that was asked for.

This is "Learn then Test" (Angelopoulos et al. 2021). Thresholds are tried from high to low, each by
an exact binomial test, for as long as they pass, so trying many costs no confidence. The search
starts from two places, each with half of the risk: a few wrong labels among the surest rows would
otherwise end it at once.
"""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

CONFIDENCE = 0.95
NEVER = 2.0  # a threshold that no score reaches
_RISK = 1 - CONFIDENCE
_STARTS = np.array([0.1, 0.4])  # shares of the rows
_CUTS = np.arange(1, 101) / 100
_GROWTHS = 1.1 ** np.arange(1, 50)  # of dev, up to a hundredfold


def fewest_rows(precision: float, risk: float = _RISK) -> int:
    """How many answers it takes to promise this precision if none of them is wrong."""
    return math.ceil(math.log(risk) / math.log(precision))


def promise(scores: np.ndarray, right: np.ndarray, precision: float) -> dict[str, Any]:
    """From each row's highest score, and whether that label is right.

    If no threshold will do, `rows_needed` is about how many such rows would give one, if any would.
    """
    promised = {"target_precision": precision, "confidence": CONFIDENCE}
    if not len(scores):
        return promised | {"threshold": NEVER, "rows_needed": fewest_rows(precision)}
    order = np.argsort(-scores, kind="stable")
    ranked = scores[order].astype(float)
    lowest = np.unique(ranked[np.ceil(_CUTS * len(ranked)).astype(int) - 1])[::-1]
    answered = np.searchsorted(-ranked, -lowest, "right")  # Equal scores stay together.
    wrong = np.cumsum(~right[order])[answered - 1]
    if (cut := _last_to_pass(answered, wrong, precision)) is not None:
        rows = answered[cut]
        # Halfway to the next score, so that rounding moves no row across it.
        threshold = ranked[rows - 1 : rows + 1].mean() if rows < len(ranked) else 0
        return promised | {"threshold": float(np.float32(threshold))}
    return promised | {"threshold": NEVER, "rows_needed": _rows_needed(answered, wrong, precision)}


def _rows_needed(answered: np.ndarray, wrong: np.ndarray, precision: float) -> int | None:
    """With room for bad luck, and if possible for one more mistake than these rows show."""
    for unseen, growth in itertools.product((1, 0), _GROWTHS):
        rows, mistakes = np.ceil(answered * growth), np.maximum(wrong + unseen, 0.1) * growth
        if _last_to_pass(rows, np.floor(mistakes + np.sqrt(mistakes)), precision) is not None:
            return int(rows[-1])
    return None


def _last_to_pass(answered: np.ndarray, wrong: np.ndarray, precision: float) -> int | None:
    from scipy.special import betainc  # It is slow to import.

    # The chance of so few mistakes, if the precision were just short of the target.
    chances = betainc(np.maximum(answered - wrong, 1e-9), wrong + 1, precision)
    share = _RISK / len(_STARTS)
    starts = answered.searchsorted(
        np.maximum(_STARTS * answered[-1], fewest_rows(precision, share))
    )
    risks = share * np.bincount(np.minimum(starts, len(answered) - 1), minlength=len(answered))
    risk, last = 0.0, None
    for cut, chance in enumerate(chances):
        risk += risks[cut]
        risk, last = (risk, cut) if risk and chance <= risk else (0.0, last)
    return last
