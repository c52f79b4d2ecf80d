"""Which rows make each step's global batch, and how ranks and pieces share it."""

from __future__ import annotations

import heapq
import math
from functools import lru_cache

import numpy as np


class BatchPlan:
    """The rows of a step are a pure function of (seed, step). Each epoch has each row once."""

    def __init__(self, rows: int, batch_size: int, seed: int) -> None:
        self._rows, self._batch_size, self._seed = rows, batch_size, seed
        self.steps_per_epoch = math.ceil(rows / batch_size)

    def epoch(self, step: int) -> int:
        """Steps count from 1, epochs from 0."""
        return (step - 1) // self.steps_per_epoch

    def rows(self, step: int) -> np.ndarray:
        first = (step - 1) % self.steps_per_epoch * self._batch_size
        return _order(self._rows, self._seed, self.epoch(step))[first : first + self._batch_size]


def shares(lengths: np.ndarray, ranks: int) -> list[np.ndarray]:
    """Each rank's slots, with near-equal token counts, since the slowest rank sets the step."""
    owners = np.zeros(len(lengths), np.int64)
    loads = [(0, rank) for rank in range(ranks)]
    for slot in np.argsort(-lengths.astype(np.int64), kind="stable"):
        load, owners[slot] = loads[0]
        heapq.heapreplace(loads, (load + int(lengths[slot]), loads[0][1]))
    return [np.flatnonzero(owners == rank) for rank in range(ranks)]


def pieces(lengths: np.ndarray, token_cap: int, row_cap: int | None = None) -> list[np.ndarray]:
    """Cut rows into groups of similar length, within the caps.

    A row longer than the cap goes alone. With no rows there is one empty group.
    """
    order = np.argsort(lengths, kind="stable")
    ends = np.cumsum(lengths[order], dtype=np.int64)
    cuts = [0]
    while cuts[-1] < len(order):
        first = cuts[-1]
        fitting = np.searchsorted(ends, (ends[first - 1] if first else 0) + token_cap, "right")
        cuts.append(max(first + 1, min(int(fitting), first + (row_cap or len(order)))))
    return np.split(order, cuts[1:-1])


@lru_cache(maxsize=1)
def _order(rows: int, seed: int, epoch: int) -> np.ndarray:
    # RandomState's streams are frozen, so a run resumes alike under a later NumPy.
    return np.random.RandomState([seed, epoch]).permutation(rows)
