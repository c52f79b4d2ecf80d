"""The rows that a model gets most confidently wrong. Often it is their labels that are wrong."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from trainer.data.corpus import Split
from trainer.tasks.counts import widened


@dataclass(frozen=True)
class Mistake:
    row: int
    expected: tuple[str, ...]  # each as it is shown, such as `refund (0.02)`
    predicted: tuple[str, ...]


def worst_labelled(
    probabilities: np.ndarray, chosen: np.ndarray, split: Split, most: int
) -> list[Mistake]:
    """The rows whose wrong labels are farthest from the truth, with each text only once."""
    truth = split.targets(np.arange(len(split)))
    probabilities, chosen = widened(probabilities, truth), widened(chosen, truth)
    wrong = np.flatnonzero((truth != chosen).any(axis=1))
    distances = (np.abs(truth - probabilities) * (truth != chosen)).sum(axis=1)
    order = wrong[np.argsort(-distances[wrong], kind="stable")]
    firsts = np.sort(np.unique(split.folded_hashes[order], return_index=True)[1])

    def shown(row: int, marked: np.ndarray) -> tuple[str, ...]:
        places = np.flatnonzero(marked[row])
        return tuple(f"{split.labels[i]} ({probabilities[row, i]:.2f})" for i in places)

    rows = order[firsts[:most]].tolist()
    return [Mistake(row, shown(row, truth), shown(row, chosen)) for row in rows]
