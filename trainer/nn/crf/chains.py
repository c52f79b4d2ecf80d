"""The index arrays through which a scan sees sentences that lie end to end.

Step t of a scan holds word t of each sentence that has one, longest sentence first, so a step's
sentences are the first few of the step before. A cell is a place in all steps, laid end to end.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from trainer.nn.arrays import NUMPY, Array, Backend


class Allowed(NamedTuple):
    """Which tags may begin a sentence, follow which, and end it."""

    starts: np.ndarray  # [tags]
    transitions: np.ndarray  # [from, to]
    ends: np.ndarray  # [tags]

    @classmethod
    def everything(cls, tags: int) -> Allowed:
        return cls(np.ones(tags, bool), np.ones((tags, tags), bool), np.ones(tags, bool))


class Chains(NamedTuple):
    sentence_count: Array  # int32, so that a shape made from it stays on the host
    step_sizes: Array  # [steps] sentences that are not finished yet
    scans: Array  # [cells, 2] the word in each cell: forwards, and from each sentence's end
    cells: Array  # [words] each word's cell, forwards
    from_scans: Array  # [2, words] each word's two places in the flattened `scans`
    sentences: Array  # [words] the sentence of each
    previous: Array  # [words] the word before; a first word stands for itself
    follows: Array  # [words, 1] 0.0 for a first word, or else 1.0
    edges: Array  # [words] 1 for a first word, plus 2 for a last


def chains(lengths: Array, xp: Backend = NUMPY) -> Chains:
    """For sentences of so many words."""
    lengths = xp.cast(lengths, np.int64)
    sentences = xp.owners(lengths)
    before = xp.offsets(lengths, sentences)
    after = xp.take(lengths, sentences) - 1 - before
    step_sizes = xp.bincount(before, xp.largest(lengths, 0))
    ranks, firsts = xp.take(xp.argsort(xp.argsort(-lengths)), sentences), xp.starts(step_sizes)
    forwards, backwards = (xp.take(firsts, step) + ranks for step in (before, after))
    return Chains(
        sentence_count=xp.cast(xp.size(lengths), np.int32),
        step_sizes=step_sizes,
        scans=xp.stack([xp.argsort(forwards), xp.argsort(backwards)], 1),
        cells=forwards,
        from_scans=xp.stack([2 * forwards, 2 * backwards + 1], 0),
        sentences=sentences,
        previous=xp.arange(xp.size(before)) - xp.minimum(before, 1),
        follows=xp.cast(before > 0, np.float32)[:, None],
        edges=3 - xp.minimum(before, 1) - 2 * xp.minimum(after, 1),
    )
