"""The rows of the word table whose gradients a step exchanges. Every rank finds the same ones."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from trainer.data.ragged import Ragged
from trainer.data.split import Split
from trainer.training.job import Learning

FEW_TOKENS = 1 << 15  # Reading a global batch of so many takes a fifth of a millisecond.
MOST_INDEXED_TOKENS = 1 << 27  # More would delay the start, and may not all be on this machine.
ALL_FROM = 4  # tokens in a batch for each row of the table. By Zipf's law they use nearly half.
_USUAL = 1.5  # times in a batch, on average
_Reader = Callable[[np.ndarray], np.ndarray]  # the token ids of some rows


class BatchWords:
    """Those that the global batch uses, and for a large batch also those that most batches do.

    Then only its rare tokens need reading, and the table bounds their number, whatever the batch.
    Where the data is too large to list those, a batch that uses much of the table takes it all.
    """

    def __init__(self, job: Learning) -> None:
        splits, steps = list(job.training_splits.values()), job.plan.steps_per_epoch
        self._ids, self._usual = job.words.ids, np.zeros(len(job.words.renumber), bool)
        self._readers: list[tuple[int, _Reader]] = []
        tokens = sum(int(split.row_lengths.sum()) for split in splits)
        if job.task.USES_ALL_WORDS or tokens > max(
            MOST_INDEXED_TOKENS, steps * ALL_FROM * len(self._ids)
        ):
            self._usual[:] = True
        elif steps * FEW_TOKENS < tokens <= MOST_INDEXED_TOKENS:
            counts = np.sum([split.token_counts(len(self._usual)) for split in splits], 0)
            self._usual = counts >= _USUAL * steps
            self._readers = [(len(split), _of_rare(split, self._usual)) for split in splits]
        else:
            self._readers = [(len(split), partial(split.flat, "id")) for split in splits]

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        """Ascending, for these rows of the plan."""
        used = self._usual.copy()
        for count, ids_of in self._readers:
            used[ids_of(rows[(rows >= 0) & (rows < count)])] = True
            rows = rows - count
        return np.flatnonzero(used[self._ids])


def _of_rare(split: Split, usual: np.ndarray) -> _Reader:
    values, counts = [], []
    for portion in split.portions():
        ids = split.get("id", portion)
        is_rare = ~usual[ids.values]
        values.append(ids.values[is_rare])
        counts.append(np.bincount(ids.owners[is_rare], minlength=len(portion)))
    rare = Ragged.of(np.concatenate(values), np.concatenate(counts))
    return lambda rows: rare[rows].values
