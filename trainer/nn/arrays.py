"""The few array operations that index arrays are written in, so that each is written once.

Training and prediction run them in NumPy, ahead of the step. An exported model has no host code,
so it runs the same functions in its graph, through `nn/padded.py`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from trainer.text.tokens import starts

Array: TypeAlias = Any  # a NumPy array on the host, or a tensor in a graph. Integers are int64.


class Backend:
    """The operations in NumPy. Arithmetic, comparisons and slices need no backend."""

    def size(self, vector: Array) -> Array:
        return len(vector)

    def arange(self, count: Array) -> Array:
        return np.arange(count, dtype=np.int64)

    def cast(self, values: Array, dtype: type[np.number]) -> Array:
        return np.asarray(values, dtype)

    def take(self, values: Array, index: Array) -> Array:
        return values[index]

    def concat(self, vectors: Sequence[Array]) -> Array:
        return np.concatenate(vectors)

    def stack(self, arrays: Sequence[Array], axis: int) -> Array:
        return np.stack(arrays, axis)

    def minimum(self, a: Array, b: Array) -> Array:
        return np.minimum(a, b)

    def maximum(self, a: Array, b: Array) -> Array:
        return np.maximum(a, b)

    def largest(self, vector: Array, at_least: int) -> Array:
        return vector.max(initial=at_least)

    def argsort(self, vector: Array) -> Array:
        """Stable, and ascending."""
        return np.argsort(vector, kind="stable")

    def bincount(self, vector: Array, bins: Array) -> Array:
        return np.bincount(vector, minlength=bins)

    def starts(self, lengths: Array) -> Array:
        """Where each of several runs begins when they are laid end to end."""
        return starts(lengths)

    def owners(self, lengths: Array) -> Array:
        """The run that each element belongs to, when runs are laid end to end."""
        return np.repeat(self.arange(len(lengths)), lengths)

    def offsets(self, lengths: Array, owners: Array) -> Array:
        """Each element's position in its own run."""
        return self.arange(self.size(owners)) - self.take(self.starts(lengths), owners)


NUMPY = Backend()


def padded_width(length: Array) -> Array:
    """Round up to a multiple of 8, which suits tensor cores and keeps the number of shapes low."""
    return (length + 7) // 8 * 8


def by_length(lengths: Array, buckets: int, xp: Backend) -> list[Array]:
    """The numbers of the items in each bucket of similar length. One bucket keeps their order."""
    if buckets == 1:
        return [xp.arange(xp.size(lengths))]
    order = xp.argsort(lengths)
    return np.split(order, bucket_cuts(lengths[order], buckets))


def bucket_cuts(lengths: np.ndarray, buckets: int) -> list[int]:
    """Where to cut ascending lengths into buckets, perhaps empty, with the least padded work."""
    widths = padded_width(lengths)
    return cheapest_cuts(widths, widths * (widths + 64), buckets)  # Scores are square; gathers not.


def cheapest_cuts(sizes: np.ndarray, costs: np.ndarray, groups: int) -> list[int]:
    """Where to cut ascending `sizes` into groups, perhaps empty, that are padded to their largest.

    `costs` has the cost of one item of each size. The cuts give the least cost in all.
    """
    _, first, counts = np.unique(sizes, return_index=True, return_counts=True)
    edges = np.concatenate([[0], np.cumsum(counts)])
    members = edges - edges[:, None]  # of the group from edge i to edge j
    cost = np.where(members >= 0, members * np.append(0, costs[first]), np.inf)
    best, choices = cost[0], []
    for _ in range(groups - 1):
        totals = best[:, None] + cost
        choices.append(totals.argmin(axis=0))
        best = totals.min(axis=0)
    cuts, edge = [], len(edges) - 1
    for choice in reversed(choices):
        edge = choice[edge]
        cuts.append(int(edges[edge]))
    return cuts[::-1]
