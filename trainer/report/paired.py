"""Whether one setting beats another: a paired t-test over their seeds and folds."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

LEVEL = 0.95


class Gap(NamedTuple):
    """The mean difference between two settings' scores, and its confidence interval."""

    mean: float
    low: float
    high: float
    pairs: int


def gap(differences: Sequence[float], overlap: float, resolution: float) -> Gap:
    """From two or more differences between runs with the same seed and fold.

    Runs that hold out different parts of one file share most of their training rows, so they vary
    less than independent runs would. `overlap` is their dev rows over their training rows, which
    widens the interval as in Nadeau and Bengio (2003); it is 0 with a fixed dev set.

    A few scores on a small dev set may differ by exactly the same amount, by chance. The standard
    deviation is then taken to be `resolution`, and not zero.
    """
    pairs, mean = len(differences), statistics.fmean(differences)
    deviation = statistics.stdev(differences)
    deviation = resolution if deviation <= 1e-9 * abs(mean) and mean else deviation
    margin = t_critical(pairs - 1) * deviation * math.sqrt(1 / pairs + overlap)
    return Gap(mean, mean - margin, mean + margin, pairs)


def t_critical(freedom: int) -> float:
    """The value that |t| stays under with probability `LEVEL`, in Student's distribution.

    With t = sqrt(freedom) tan(angle), the angle's density is cos(angle) ** (freedom - 1).
    """
    edges = np.linspace(0, math.pi / 2, 20_001)
    mass = np.cumsum(np.cos((edges[:-1] + edges[1:]) / 2) ** (freedom - 1))
    return math.sqrt(freedom) * math.tan(np.interp(LEVEL * mass[-1], mass, edges[1:]))
