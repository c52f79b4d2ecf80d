"""From the encoder's tokens to one vector for each row, over all of the row's windows."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from trainer.machine.quiet import tf
from trainer.nn.arrays import Array
from trainer.nn.batch import MicroBatch
from trainer.nn.encoder import Encoder
from trainer.nn.gradients import custom_gradient


class Members(NamedTuple):
    """Which row each token or sequence belongs to. Filler belongs to one row past the last."""

    rows: Array  # [members]
    counts: Array  # [rows, 1] float32


def row_tokens(batch: MicroBatch) -> Members:
    rows = batch.per_token(batch.token_rows, batch.filler_row)
    return Members(rows, _counts(batch, batch.row_lengths))


def row_windows(batch: MicroBatch) -> Members:
    rows = batch.per_sequence(batch.sequence_rows, batch.filler_row)
    return Members(rows, _counts(batch, batch.tokens.windows))


def _counts(batch: MicroBatch, counts: Array) -> Array:
    return batch.per_row(batch.xp.cast(counts, np.float32), 1)[:, None]


def cls_vectors(encoder: Encoder) -> tf.Tensor:
    """The last layer at [CLS], averaged over a row's windows."""
    return means(encoder.cls_tokens(), encoder.inputs(row_windows))


def mean_vectors(encoder: Encoder) -> tf.Tensor:
    """The mean of the last layer over a row's tokens, [CLS] and [SEP] included."""
    return means(encoder.tokens(), encoder.inputs(row_tokens))


def max_vectors(encoder: Encoder) -> tf.Tensor:
    return maxima(encoder.tokens(), encoder.inputs(row_tokens))


def by_mode(encoder: Encoder, mode: str, prompt_length: int | None = None) -> tf.Tensor:
    """By a mode of sentence-transformers. With a `prompt_length`, the prompt is left out.

    That length is used only where the tokens do not bring their own.
    """
    if prompt_length is None and mode in POOLINGS:
        return POOLINGS[mode](encoder)
    x, members = encoder.tokens(), encoder.inputs(row_tokens)
    weights = encoder.inputs(_token_weights, mode, prompt_length)
    if mode == "max":
        return maxima(x + (weights - 1) * 1e9, members)
    share = tf.maximum(means(weights, members), 1e-9)
    pooled = means(weights * x, members) / share
    return pooled * tf.sqrt(share * members.counts) if mode == "mean_sqrt_len_tokens" else pooled


def _token_weights(batch: MicroBatch, mode: str, prompt_length: int | None) -> Array:
    """[tokens, 1] float32"""
    xp, positions = batch.xp, batch.positions
    last = xp.take(batch.lengths, batch.token_sequences) - 1
    first: Array = prompt_length or 0
    if prompt_length is not None and batch.tokens.prompt_lengths is not None:
        first = xp.take(batch.tokens.prompt_lengths, batch.token_rows)
    first = last if mode == "lasttoken" else xp.minimum(last, first)
    weights = xp.cast(positions <= first if mode == "cls" else positions <= last, np.float32)
    weights *= xp.cast(positions >= first, np.float32)
    if mode == "weightedmean":
        weights *= xp.cast(positions + 1, np.float32)
    return batch.per_token(weights)[:, None]


def means(x: tf.Tensor, members: Members) -> tf.Tensor:
    rows, counts = members

    @custom_gradient
    def pooled(x: tf.Tensor) -> Any:
        sums = tf.math.unsorted_segment_sum(x, rows, tf.shape(counts)[0] + 1)
        return sums[:-1] / counts, lambda dy: tf.gather(tf.pad(dy / counts, [[0, 1], [0, 0]]), rows)

    return tf.ensure_shape(pooled(x), [None, x.shape[1]])


def maxima(x: tf.Tensor, members: Members) -> tf.Tensor:
    rows, count = members.rows, tf.shape(members.counts)[0] + 1

    @custom_gradient
    def pooled(x: tf.Tensor) -> Any:
        largest = tf.math.unsorted_segment_max(x, rows, count)

        def backward(dy: tf.Tensor) -> tf.Tensor:
            won = tf.cast(tf.equal(x, tf.gather(largest, rows)), tf.float32)
            ties = tf.maximum(tf.math.unsorted_segment_sum(won, rows, count), 1)
            return won * tf.gather(tf.pad(dy, [[0, 1], [0, 0]]) / ties, rows)

        # A filler row has no tokens, and the lowest float as its maximum would overflow a head.
        return tf.where(largest <= x.dtype.min, 0.0, largest)[:-1], backward

    return tf.ensure_shape(pooled(x), [None, x.shape[1]])


POOLINGS = {"mean": mean_vectors, "cls": cls_vectors, "max": max_vectors}
