"""Which rows make each step's global batch, and how ranks and pieces share it."""

from __future__ import annotations

import heapq
import math
from functools import lru_cache

import numpy as np

from trainer.data.split import Split

_MOST_PADDED = 16  # times the token cap, when a piece is padded to its longest row, as LSTMs do


class BatchPlan:
    """The rows of a step are a pure function of (seed, step).

    Each epoch has each row once, or as often as `repeats` says.
    """

    def __init__(
        self, rows: int, batch_size: int, seed: int, repeats: np.ndarray | None = None
    ) -> None:
        self._pool = None if repeats is None else np.repeat(np.arange(rows), repeats)
        self.rows_per_epoch = rows if self._pool is None else len(self._pool)
        self.steps_per_epoch = math.ceil(self.rows_per_epoch / batch_size)
        self._batch_size, self._seed = batch_size, seed

    def epoch(self, step: int) -> int:
        """Steps count from 1, epochs from 0."""
        return (step - 1) // self.steps_per_epoch

    def rows(self, step: int) -> np.ndarray:
        first = (step - 1) % self.steps_per_epoch * self._batch_size
        order = _order(self.rows_per_epoch, self._seed, self.epoch(step))
        places = order[first : first + self._batch_size]
        return places if self._pool is None else self._pool[places]


def oversampled(split: Split, cap: int) -> np.ndarray:
    """Each row's repeats: the root of how much rarer its rarest label is than the commonest."""
    counts = split.label_counts
    wanted = np.clip(np.rint(np.sqrt(counts.max() / np.maximum(counts, 1))), 1, cap).astype(int)
    repeats, (rows, labels) = np.ones(len(split), int), split.positives(np.arange(len(split)))
    np.maximum.at(repeats, rows, wanted[labels])
    return repeats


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
        sizes = lengths[order[first:fitting]] * np.arange(1, fitting - first + 1)
        compact = int(np.searchsorted(sizes, _MOST_PADDED * token_cap, "right"))
        cuts.append(first + max(1, min(compact, row_cap or compact)))
    return np.split(order, cuts[1:-1])


@lru_cache(maxsize=1)
def _order(rows: int, seed: int, epoch: int) -> np.ndarray:
    # RandomState's streams are frozen, so a run resumes alike under a later NumPy.
    return np.random.RandomState([seed, epoch]).permutation(rows)
