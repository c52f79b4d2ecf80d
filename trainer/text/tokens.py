"""Tokenised rows, end to end, with no padding."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Words:
    """The words of rows that are tagged."""

    counts: np.ndarray  # [rows]
    places: np.ndarray  # [words] the token at which each is read, counted from its row's first
    features: np.ndarray  # [words, features] from 1; 0 for a value that the model lacks

    def take(self, rows: np.ndarray) -> Words:
        words = spans(starts(self.counts)[rows], self.counts[rows])
        return Words(self.counts[rows], self.places[words], self.features[words])


@dataclass(frozen=True)
class Tokens:
    """A row is one sequence, or several where a long text is cut into windows."""

    ids: np.ndarray  # [tokens] every sequence with its [CLS] and [SEP]
    types: np.ndarray  # [tokens] 0, or 1 in the second text of a pair
    lengths: np.ndarray  # [sequences] tokens in each sequence
    windows: np.ndarray  # [rows] sequences in each row, at least 1
    targets: np.ndarray | None = None  # [tokens] what to predict at each, or -1
    words: Words | None = None
    prompt_lengths: np.ndarray | None = None  # [rows] tokens up to the end of a prompt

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
        words = self.words and self.words.take(rows)
        prompts = None if self.prompt_lengths is None else self.prompt_lengths[rows]
        ids, types = self.ids[tokens], self.types[tokens]
        return Tokens(ids, types, lengths, windows, targets, words, prompts)


def joined(parts: Sequence[Tokens]) -> Tokens:
    """The rows of each part in turn. They have no targets and no words."""
    arrays = zip(
        *((part.ids, part.types, part.lengths, part.windows) for part in parts), strict=True
    )
    ids, types, lengths, windows = map(np.concatenate, arrays)
    return Tokens(ids, types, lengths, windows)


def starts(lengths: np.ndarray) -> np.ndarray:
    """Where each of several runs begins when they are laid end to end."""
    return np.cumsum(lengths, dtype=np.int64) - lengths


def spans(first: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """`range(first[i], first[i] + lengths[i])` for each i, joined."""
    return np.repeat(first - starts(lengths), lengths) + np.arange(lengths.sum(), dtype=np.int64)


def by_row(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Runs of so many values, as an array of arrays, which is indexed and joined like any other."""
    rows = np.empty(len(counts), object)
    for row, first in enumerate(starts(counts)):
        rows[row] = values[first : first + counts[row]]
    return rows
