"""From each token's logits to the best span of a context, and when to give no answer instead."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from trainer.tasks.qa.tokenizer import NULL


class Best(NamedTuple):
    """What is kept of a row's logits. A split's outputs begin with these columns."""

    start: float  # in the cleaned context. The span is empty if the context has no token.
    end: float
    probability: float  # of that start times that of that end, within their window
    null_probability: float  # the same for no answer
    margin: float  # the logit of no answer, less the span's


MARGIN = Best._fields.index("margin")


def best(output: np.ndarray, longest: int) -> Best:
    """The span of at most `longest` tokens whose two logits have the highest sum, in any window.

    `output` is [tokens, 4]: the start and end logits, and the offsets. The logit of no answer is
    that of the window which is surest that it has one (Devlin et al. 2019, section 4.3).
    """
    spans, nulls = [(-np.inf, 0.0, 0.0, 0.0)], []
    for window in np.split(output.astype(float), _window_starts(output)[1:]):
        in_context = window[:, 3] > window[:, 2]
        logits = np.where(in_context[:, None], window[:, :2], -np.inf)
        null = window[0, :2]
        total = np.logaddexp(null, np.logaddexp.reduce(logits)).sum()
        nulls.append((null.sum(), np.exp(null.sum() - total)))
        reach = min(longest, len(window))
        ends = sliding_window_view(np.append(logits[:, 1], [-np.inf] * (reach - 1)), reach)
        sums = logits[:, :1] + ends
        first, further = np.unravel_index(sums.argmax(), sums.shape)
        logit = sums[first, further]
        spans.append((logit, window[first, 2], window[first + further, 3], np.exp(logit - total)))
    logit, start, end, probability = max(spans, key=lambda span: span[0])
    null_logit, null_probability = min(nulls)
    return Best(start, end, probability, null_probability, null_logit - logit)


def loss(output: np.ndarray, targets: np.ndarray) -> tuple[float, int]:
    """The sum of a row's cross-entropies as training has them, and their number: two a window."""
    logits, firsts = output[:, :2].astype(float), _window_starts(output)
    return np.logaddexp.reduceat(logits, firsts).sum() - logits[targets].sum(), 2 * len(firsts)


def _window_starts(output: np.ndarray) -> np.ndarray:
    return np.flatnonzero(output[:, 2] == NULL)


def tuned_threshold(margins: np.ndarray, gains: np.ndarray) -> float:
    """The threshold with the highest total, where a row that is answered adds its gain.

    Rows whose margin is above it get no answer. It lies halfway between two margins, and of
    several that are as good it is the nearest to 0.
    """
    usable = np.isfinite(margins)
    distinct, places = np.unique(margins[usable].astype(float), return_inverse=True)
    if not len(distinct):
        return 0.0
    totals = np.append(0, np.cumsum(np.bincount(places, gains[usable])))
    cuts = np.concatenate([distinct[:1] - 1, (distinct[:-1] + distinct[1:]) / 2, distinct[-1:] + 1])
    return float(min(cuts[totals > totals.max() - 1e-9], key=abs))
