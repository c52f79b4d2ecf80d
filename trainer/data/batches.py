"""Which rows make each step's global batch, and how it is cut into shards and micro-batches."""

from __future__ import annotations

import copy
import heapq
import math
from collections.abc import Callable

import numpy as np

from trainer.data.order import blocks, ordered

_MOST_PADDED = (
    16  # times the token cap, when a micro-batch is padded to its longest row, as LSTMs do
)
_TEAM = 8  # ranks


class BatchPlan:
    """The rows of a step are a pure function of (seed, step).

    Each epoch has each row once, or as often as `repeats` says, in so many `windows` of `order.py`.
    On entering one, `prefetch` is given the [blocks, 2] runs of rows in it and in the next.
    """

    def __init__(
        self,
        rows: int,
        batch_size: int,
        seed: int,
        repeats: np.ndarray | None = None,
        windows: int = 1,
        prefetch: Callable[[np.ndarray], None] | None = None,
    ) -> None:
        self._pool = None if repeats is None else np.repeat(np.arange(rows), repeats)
        self.rows_per_epoch = rows if self._pool is None else len(self._pool)
        self.steps_per_epoch = math.ceil(self.rows_per_epoch / batch_size)
        self._batch_size, self._seed = batch_size, seed
        self._windows, self._prefetch, self._entered = windows, prefetch, -1

    def with_seed(self, seed: int) -> BatchPlan:
        other = copy.copy(self)
        other._seed, other._prefetch = seed, None
        return other

    def epoch(self, step: int) -> int:
        """Steps count from 1, epochs from 0."""
        return (step - 1) // self.steps_per_epoch

    def rows(self, step: int) -> np.ndarray:
        first = (step - 1) % self.steps_per_epoch * self._batch_size
        whole, epoch = (self.rows_per_epoch, self._windows, self._seed), self.epoch(step)
        places, window = ordered(*whole, epoch, first, first + self._batch_size)
        window = epoch * self._windows + window if self._windows > 1 else 0
        if self._prefetch and window != self._entered:
            self._entered, both = window, (divmod(window + n, self._windows) for n in (0, 1))
            runs = np.concatenate([blocks(*whole, epoch)[at] for epoch, at in both])
            last = self._pooled(np.maximum(runs[:, 1] - 1, 0))
            self._prefetch(np.stack([self._pooled(runs[:, 0]), last + 1], axis=1))
        return self._pooled(places)

    def _pooled(self, places: np.ndarray) -> np.ndarray:
        return places if self._pool is None else self._pool[places]


def shard(lengths: np.ndarray, rank: int, ranks: int) -> np.ndarray:
    """One rank's slots, ascending. All get near-equal token counts, as the slowest sets the step.

    The rows are dealt out to teams of a few ranks, and a rank balances only its own team's.
    """
    teams = math.ceil(ranks / _TEAM)
    slots = _longest_first(lengths)
    slots = slots[(np.arange(ranks) % teams == rank % teams)[_to_and_fro(len(slots), ranks)]]
    loads = list(range(rank % teams, ranks, teams))  # a heap of load * ranks + rank
    added = (lengths[slots].astype(np.int64) * ranks).tolist()
    lightest = [heapq.heapreplace(loads, loads[0] + each) for each in added]
    return np.sort(slots[np.array(lightest, np.int64) % ranks == rank])


def micro_batches(
    lengths: np.ndarray, token_cap: int, row_cap: int | None = None
) -> list[np.ndarray]:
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


def even_micro_batches(
    lengths: np.ndarray, token_cap: int, row_cap: int | None = None
) -> list[np.ndarray]:
    """Cut rows into the fewest groups of near-equal size and mixed lengths, within the caps.

    Such groups pad well to a fixed shape. A row longer than the cap goes alone.
    """
    if lengths.sum() <= token_cap and not row_cap:
        return [_longest_first(lengths)]
    alone, rows = np.flatnonzero(lengths > token_cap), np.flatnonzero(lengths <= token_cap)
    row_cap = row_cap or max(len(rows), 1)
    count = max(1, math.ceil(lengths[rows].sum() / token_cap), math.ceil(len(rows) / row_cap))
    rows = rows[_longest_first(lengths[rows])]
    while True:
        owners = _to_and_fro(len(rows), count)
        if np.bincount(owners, lengths[rows], 1).max() <= token_cap:
            break
        count += 1 + count // 16
    order = np.argsort(owners, kind="stable")
    groups = np.split(rows[order], np.flatnonzero(np.diff(owners[order])) + 1)
    return [*alone[:, None], *(groups if len(rows) or not len(alone) else [])]


def _longest_first(lengths: np.ndarray) -> np.ndarray:
    """A stable argsort. Sorting the places along with the lengths is several times as fast."""
    return np.sort(np.arange(len(lengths)) - (lengths.astype(np.int64) << 32)) & 0xFFFFFFFF


def _to_and_fro(rows: int, owners: int) -> np.ndarray:
    """Who is dealt each of some sorted rows. It evens out both the tokens and the rows."""
    turns = np.arange(owners)
    return np.tile(np.append(turns, turns[::-1]), rows // (2 * owners) + 1)[:rows]
