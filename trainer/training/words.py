"""The word embeddings, cut down to the rows that the data uses.

The other rows never get a gradient, so an update only decays them, all by one factor. They wait on
rank 0 and are scaled when the model is saved. For BERT-Tiny they are most of the weights.
"""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from trainer.data.corpus import Split


class WordRows:
    def __init__(self, vocab_size: int, splits: Iterable[Split] | None) -> None:
        """With no `splits`, all rows are kept."""
        used = [split.used_ids(vocab_size) for split in splits or ()] or [np.arange(vocab_size)]
        self.ids = np.unique(np.concatenate(used))
        self.renumber = np.zeros(vocab_size, np.int64)
        self.renumber[self.ids] = np.arange(len(self.ids))

    def idle_norm(self, table: np.ndarray) -> float:
        """The norm of the rows of the whole table that the data does not use."""
        squares = np.delete(np.einsum("ij,ij->i", table, table), self.ids)
        return float(np.sqrt(squares.sum(dtype=np.float64)))

    def into(self, table: np.ndarray, rows: np.ndarray, idle_scale: float = 1.0) -> np.ndarray:
        """A copy of the whole table, with the trained rows put in."""
        whole = table * np.float32(idle_scale)
        whole[self.ids] = rows
        return whole
