"""The index arrays through which a scan sees sentences that lie end to end.

Step t of a scan holds word t of each sentence that has one, longest sentence first, so a step's
sentences are the first few of the step before. A cell is a place in all steps, laid end to end.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from trainer.machine.quiet import tf
from trainer.text.tokens import spans, starts


class Chains(NamedTuple):
    sentence_count: Any  # int32, so that a shape made from it stays on the host
    step_sizes: Any  # [steps] sentences that are not finished yet
    scans: Any  # [cells, 2] the word in each cell: forwards, and from each sentence's end
    cells: Any  # [words] each word's cell, forwards
    from_scans: Any  # [2, words] each word's two places in the flattened `scans`
    sentences: Any  # [words] the sentence of each
    previous: Any  # [words] the word before; a first word stands for itself
    follows: Any  # [words, 1] 0.0 for a first word, or else 1.0
    edges: Any  # [words] 1 for a first word, plus 2 for a last


def chains(lengths: np.ndarray) -> list[np.ndarray]:
    """The fields of `Chains` for sentences of so many words, as a list, which `Inputs` can feed."""
    lengths = lengths.astype(np.int64)
    sentences = np.repeat(np.arange(len(lengths)), lengths)
    before = spans(np.zeros_like(lengths), lengths)
    after = lengths[sentences] - 1 - before
    step_sizes = np.bincount(before)
    ranks = np.argsort(np.argsort(-lengths, kind="stable"))
    forwards, backwards = (starts(step_sizes)[step] + ranks[sentences] for step in (before, after))
    made = Chains(
        sentence_count=np.array(len(lengths), np.int32),
        step_sizes=step_sizes,
        scans=np.stack([np.argsort(forwards), np.argsort(backwards)], axis=1),
        cells=forwards,
        from_scans=np.stack([2 * forwards, 2 * backwards + 1]),
        sentences=sentences,
        previous=np.arange(len(before)) - np.minimum(before, 1),
        follows=(before > 0).astype(np.float32)[:, None],
        edges=(before == 0) + 2 * (after == 0),
    )
    return list(made)


def chains_in_graph(lengths: tf.Tensor) -> list[tf.Tensor]:
    """The twin of `chains`, for exported models, which are given no index arrays."""
    lengths = tf.cast(lengths, tf.int64)
    real = tf.range(tf.maximum(tf.reduce_max(lengths), 0)) < lengths[:, None]
    sentences, before = tf.unstack(tf.where(real), 2, axis=1)
    after = tf.gather(lengths, sentences) - 1 - before
    step_sizes = tf.reduce_sum(tf.cast(real, tf.int64), axis=0)
    inverse = tf.math.invert_permutation
    ranks = tf.cast(inverse(tf.argsort(lengths, direction="DESCENDING", stable=True)), tf.int64)
    firsts = tf.cumsum(step_sizes, exclusive=True)
    forwards, backwards = (
        tf.gather(firsts, step) + tf.gather(ranks, sentences) for step in (before, after)
    )
    made = Chains(
        sentence_count=tf.size(lengths),
        step_sizes=step_sizes,
        scans=tf.stack([inverse(forwards), inverse(backwards)], axis=1),
        cells=forwards,
        from_scans=tf.stack([2 * forwards, 2 * backwards + 1]),
        sentences=sentences,
        previous=tf.range(tf.size(before, tf.int64)) - tf.minimum(before, 1),
        follows=tf.cast(before > 0, tf.float32)[:, None],
        edges=3 - tf.minimum(before, 1) - 2 * tf.minimum(after, 1),
    )
    return list(made)
