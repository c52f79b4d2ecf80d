"""The best path."""

from __future__ import annotations

import numpy as np

from trainer.machine.quiet import tf
from trainer.nn.crf.chains import Chains
from trainer.nn.crf.scan import scan
from trainer.nn.outside import outside, with_rows_of


def best_path(scores: tf.Tensor, transitions: tf.Tensor, chains: Chains) -> tf.Tensor:
    """[words, heads] tags, from [words, heads, tags] scores. Minus infinity forbids."""
    with outside():
        best = _best_scores(tf.gather(scores, chains.scans[:, 0]), transitions, chains)
        path = tf.gather(_trace_back(best, transitions, chains), chains.cells)
        path.set_shape([None, scores.shape[1]])
    return with_rows_of(scores, path)


def _best_scores(scores: tf.Tensor, transitions: tf.Tensor, chains: Chains) -> tf.Tensor:
    """For each cell and tag, the score of the best path that ends there.

    No back pointers are kept: a maximum is several times quicker than its place, and only one
    place for each word is ever wanted.
    """
    shape = scores.shape[1:]
    moves = tf.transpose(transitions, [1, 0, 2])[:, None]  # [from, 1, heads, to]

    def step(arrivals: tf.Tensor, scores: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        best = arrivals[: tf.shape(scores)[0]] + scores
        return tf.reduce_max(tf.transpose(best, [2, 0, 1])[..., None] + moves, axis=0), best

    first = tf.zeros([chains.sentence_count, *shape])
    return scan(step, first, scores, chains.step_sizes, tf.TensorSpec(shape))


def _trace_back(best: tf.Tensor, transitions: tf.Tensor, chains: Chains) -> tf.Tensor:
    """[cells, heads]. A sentence joins at its last word, from which no move leads on."""
    heads, tags = best.shape[1:]
    moves_into = tf.reshape(tf.linalg.matrix_transpose(transitions), [heads * tags, tags])

    def step(onward: tf.Tensor, best: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        joining = tf.shape(best)[0] - tf.shape(onward)[0]
        chosen = tf.argmax(best + tf.pad(onward, [[0, joining], [0, 0], [0, 0]]), axis=2)
        return tf.gather(moves_into, chosen + tags * np.arange(heads)), chosen

    path = tf.TensorSpec([heads], tf.int64)
    return scan(step, tf.zeros([0, heads, tags]), best, chains.step_sizes, path, reverse=True)
