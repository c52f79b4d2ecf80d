"""The passages that a split gives each of its queries, and their order by a model's scores."""

from __future__ import annotations

import numpy as np

from trainer.data.split import Split

MINE = "Give negatives, or add them with `trainer mine`"


class Candidates:
    """Its arrays have an entry for each distinct pair of a query and a passage, by query."""

    def __init__(self, split: Split) -> None:
        keys = np.column_stack([split.folded_hashes, split.get("pair_hash")])
        keys, self.rows = np.unique(keys, return_index=True, axis=0)
        self.asked = np.unique(keys[:, 0], return_inverse=True)[1]
        self.answers = split.targets(self.rows)[:, 0]
        right, sizes = np.bincount(self.asked, self.answers), np.bincount(self.asked)
        self.is_ranked = (right > 0) & (right < sizes)  # [queries] In any other, order is nothing.

    def ranks(self, scores: np.ndarray) -> np.ndarray:
        """From 1, by the rows' scores. A wrong passage that ties with an answer ranks above it."""
        order = np.lexsort((self.answers, -scores[self.rows], self.asked))
        return 1 + np.argsort(order) - self.asked.searchsorted(self.asked)
