"""Tokenised rows, end to end, with no padding."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Tokens:
    """A row is one sequence, or several where a long text is cut into windows."""

    ids: np.ndarray  # [tokens] every sequence with its [CLS] and [SEP]
    types: np.ndarray  # [tokens] 0, or 1 in the second text of a pair
    lengths: np.ndarray  # [sequences] tokens in each sequence
    windows: np.ndarray  # [rows] sequences in each row, at least 1
    targets: np.ndarray | None = None  # [tokens] what to predict at each, or -1

    def __len__(self) -> int:
        return len(self.windows)

    @property
    def row_lengths(self) -> np.ndarray:
        """[rows] tokens in each row, over all its windows."""
        return np.add.reduceat(self.lengths, starts(self.windows)) if len(self) else self.windows

    def take(self, rows: np.ndarray) -> Tokens:
        sequences = spans(starts(self.windows)[rows], self.windows[rows])
        tokens = spans(starts(self.lengths)[sequences], self.lengths[sequences])
        targets = None if self.targets is None else self.targets[tokens]
        lengths, windows = self.lengths[sequences], self.windows[rows]
        return Tokens(self.ids[tokens], self.types[tokens], lengths, windows, targets)


def starts(lengths: np.ndarray) -> np.ndarray:
    """Where each of several runs begins when they are laid end to end."""
    return np.cumsum(lengths, dtype=np.int64) - lengths


def spans(first: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """`range(first[i], first[i] + lengths[i])` for each i, joined."""
    return np.repeat(first - starts(lengths), lengths) + np.arange(lengths.sum(), dtype=np.int64)
