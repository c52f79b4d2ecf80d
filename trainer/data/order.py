"""The order of the rows in an epoch, which a bounded cache of remote rows can serve.

Up to a size, an epoch is one permutation. Larger data is cut into blocks of consecutive rows. A
window takes one block, at random, from each of 256 even stretches of the data, and shuffles their
rows together. So it is an even sample also of a file that is sorted by label or by source, and a
machine needs only that window and the next. The order depends on no file, shard or rank.
"""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np

from trainer.text.tokens import spans

BLOCKS = 256  # in a window
WINDOW = 1 << 27  # tokens
_ROW = 16  # A row's other arrays weigh about as much as so many tokens.


def windows_for(rows: int, tokens: int) -> int:
    return min(math.ceil((tokens + _ROW * rows) / WINDOW), max(1, rows // BLOCKS))


def blocks(rows: int, windows: int, seed: int, epoch: int) -> np.ndarray:
    """[windows, BLOCKS, 2] the first row of each block, and the one after its last."""
    return _dealt(rows, windows, seed, epoch)[0]


def ordered(
    rows: int, windows: int, seed: int, epoch: int, start: int, stop: int
) -> tuple[np.ndarray, int]:
    """A slice of the epoch's order, and the window in which it ends."""
    edges = _dealt(rows, windows, seed, epoch)[1]
    first, last = edges.searchsorted([start, min(stop, rows) - 1], "right") - 1
    found = [
        _window(rows, windows, seed, epoch, at)[max(start - edges[at], 0) : stop - edges[at]]
        for at in range(first, last + 1)
    ]
    return np.concatenate(found), int(last)


# RandomState's streams are frozen, so a run resumes alike under a later NumPy.


@lru_cache(maxsize=2)
def _dealt(rows: int, windows: int, seed: int, epoch: int) -> tuple[np.ndarray, np.ndarray]:
    """`blocks`, and [windows + 1] where each window begins in the epoch."""
    turns = np.random.RandomState([seed, epoch]).rand(BLOCKS, windows).argsort(kind="stable")
    numbers = turns.T + windows * np.arange(BLOCKS)
    found = np.stack([numbers, numbers + 1], axis=2) * rows // (windows * BLOCKS)
    return found, np.append(0, np.diff(found).sum(axis=(1, 2)).cumsum())


@lru_cache(maxsize=1)
def _window(rows: int, windows: int, seed: int, epoch: int, number: int) -> np.ndarray:
    starts, stops = blocks(rows, windows, seed, epoch)[number].T
    chance = np.random.RandomState([seed, epoch, number] if number else [seed, epoch])
    return chance.permutation(spans(starts, stops - starts))
