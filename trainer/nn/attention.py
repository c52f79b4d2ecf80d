"""Self-attention, the only place where tokens are padded, and only to their bucket's longest.

Its inputs and outputs are viewed as rows of one head's width. One gather then both pads and moves
the heads to the front, so nothing is transposed.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from trainer.machine.quiet import tf
from trainer.nn import ops
from trainer.nn.arrays import Array, cheapest_cuts, padded_width
from trainer.nn.batch import MicroBatch
from trainer.nn.gradients import custom_gradient
from trainer.nn.inputs import Inputs

MASKED = -1e9  # added to a score to hide its key
Backward = Callable[[tf.Tensor], tuple[tf.Tensor, tf.Tensor, tf.Tensor]]


class Grid(NamedTuple):
    """Some sequences, padded into a rectangle."""

    sequences: Array  # [sequences] their numbers in the micro-batch
    tokens: Array  # [sequences, width] the token in each cell; padding repeats the last
    real: Array  # [sequences, width] bool
    width: Array


def grids(batch: MicroBatch, buckets: int) -> list[Grid]:
    """The sequences in buckets of similar length. A single bucket keeps their order."""
    xp = batch.xp
    if buckets == 1:
        groups = [xp.arange(xp.size(batch.lengths))]
    else:
        order = xp.argsort(batch.lengths)
        groups = np.split(order, bucket_cuts(batch.lengths[order], buckets))

    def grid(sequences: Array) -> Grid:
        lengths = xp.take(batch.lengths, sequences)
        width = padded_width(xp.largest(lengths, 1))
        columns, lengths = xp.arange(width), lengths[:, None]
        tokens = xp.take(batch.starts, sequences)[:, None] + xp.minimum(columns, lengths - 1)
        return Grid(sequences, tokens, columns < lengths, width)

    return list(map(grid, groups))


def bucket_cuts(lengths: np.ndarray, buckets: int) -> list[int]:
    """Where to cut ascending lengths into buckets, perhaps empty, with the least padded work."""
    widths = padded_width(lengths)
    return cheapest_cuts(widths, widths * (widths + 64), buckets)  # Scores are square; gathers not.


class _Forward(NamedTuple):
    qkv_rows: list[Array]  # for each bucket, [3, sequences, heads, width] rows of the input
    key_masks: list[Array]  # for each bucket, [sequences, 1, 1, width]
    from_buckets: Array  # [tokens, heads] each token's rows in all buckets' outputs, end to end


class _Backward(NamedTuple):
    context_rows: list[Array]  # for each bucket, [sequences, heads, width] rows of the output
    from_qkv_buckets: Array  # [tokens, 3, heads] the inverse of `qkv_rows`


def _forward(batch: MicroBatch, buckets: int, heads: int) -> _Forward:
    xp, padded = batch.xp, batch.get(grids, buckets)
    offsets = np.arange(3 * heads).reshape(3, 1, heads, 1)
    widths = xp.concat([0 * grid.sequences + grid.width for grid in padded])
    firsts = xp.starts(heads * widths)
    sequences = batch.token_sequences
    if buckets > 1:
        sequences = xp.argsort(xp.concat([grid.sequences for grid in padded]))[sequences]
    first_head = xp.take(firsts, sequences) + batch.positions
    return _Forward(
        [3 * heads * grid.tokens[:, None, :] + offsets for grid in padded],
        [_key_mask(batch, grid)[:, None] for grid in padded],
        first_head[:, None] + xp.take(widths, sequences)[:, None] * np.arange(heads),
    )


def _backward(batch: MicroBatch, buckets: int, heads: int) -> _Backward:
    padded = batch.get(grids, buckets)
    cells = heads * sum(grid.real.size for grid in padded)
    return _Backward(
        [heads * grid.tokens[:, None, :] + np.arange(heads)[:, None] for grid in padded],
        batch.get(_forward, buckets, heads).from_buckets[:, None] + cells * np.arange(3)[:, None],
    )


class _Whole(NamedTuple):
    """All sequences in one rectangle."""

    tokens: Array  # [sequences, width]
    key_mask: Array  # [sequences, 1, width]
    cells: Array  # [tokens] the inverse of `tokens`


def _whole(batch: MicroBatch) -> _Whole:
    (grid,) = batch.get(grids, 1)
    cells = batch.token_sequences * grid.width + batch.positions
    return _Whole(grid.tokens, _key_mask(batch, grid), cells)


def _key_mask(batch: MicroBatch, grid: Grid) -> Array:
    return batch.xp.cast(~grid.real, np.float32)[:, None, :] * np.float32(MASKED)


class AttentionDropout(Protocol):
    def attention(self, layer: int) -> Sequence[tf.Tensor | None]:
        """What to multiply each bucket's probabilities by."""

    def cls_attention(self, layer: int, width: tf.Tensor) -> tf.Tensor | None:
        """[sequences, heads, width] the same for the first token's query alone."""


class Attention:
    def __init__(
        self, heads: int, head_size: int, buckets: int, inputs: Inputs, dropout: AttentionDropout
    ) -> None:
        self._heads, self._head_size, self._buckets = heads, head_size, buckets
        self._inputs, self._dropout = inputs, dropout
        self._scale = head_size**-0.5

    def __call__(self, qkv: tf.Tensor, layer: int) -> tf.Tensor:
        """From [tokens, 3 * hidden] to [tokens, hidden].

        In training, dropout must zero the queries that are padding, because their output gradient
        is an arbitrary row and not zero.
        """
        size, hidden = self._head_size, self._heads * self._head_size
        forward = self._inputs(_forward, self._buckets, self._heads)
        keeps = self._dropout.attention(layer)

        def unpad(parts: Sequence[tf.Tensor], index: tf.Tensor, columns: int) -> tf.Tensor:
            cells = tf.concat([tf.reshape(part, [-1, size]) for part in parts], axis=0)
            return tf.reshape(tf.gather(cells, index), [-1, columns])

        @custom_gradient
        def attend(qkv: tf.Tensor) -> Any:
            rows = tf.reshape(qkv, [-1, size])
            buckets = [
                self._attend(tf.unstack(tf.gather(rows, index), 3), mask, keep)
                for index, mask, keep in zip(
                    forward.qkv_rows, forward.key_masks, keeps, strict=True
                )
            ]

            def backward(dy: tf.Tensor) -> tf.Tensor:
                arrays = self._inputs(_backward, self._buckets, self._heads)
                rows = tf.reshape(dy, [-1, size])
                triples = [
                    back(tf.gather(rows, index))
                    for (_, back), index in zip(buckets, arrays.context_rows, strict=True)
                ]
                parts = [triple[part] for part in range(3) for triple in triples]
                return unpad(parts, arrays.from_qkv_buckets, 3 * hidden)

            contexts = [context for context, _ in buckets]
            return unpad(contexts, forward.from_buckets, hidden), backward

        return attend(qkv)

    def from_cls(
        self,
        x: tf.Tensor,
        query: tf.Tensor,
        key_weight: tf.Tensor,
        value_weight: tf.Tensor,
        value_bias: tf.Tensor,
        layer: int,
    ) -> tf.Tensor:
        """Attention for one query a sequence, without computing any token's key or value.

        q·(Wx) is (Wᵀq)·x, and a weighted sum of Wx is W times the weighted sum of x. The key
        bias moves all of a query's scores alike, so the softmax cancels it.
        """
        heads, size, hidden = self._heads, self._head_size, self._heads * self._head_size
        whole = self._inputs(_whole)
        grid = ops.rearrange(x, whole.tokens, whole.cells)
        queries = _swap(tf.reshape(query * self._scale, [-1, heads, size]))
        probes = _swap(tf.matmul(queries, tf.reshape(key_weight, [heads, size, hidden])))
        weights = tf.nn.softmax(tf.matmul(probes, grid, transpose_b=True) + whole.key_mask)
        if (keep := self._dropout.cls_attention(layer, tf.shape(whole.tokens)[1])) is not None:
            weights *= keep
        by_head = tf.reshape(value_weight, [heads, size, hidden])
        values = _swap(tf.matmul(_swap(tf.matmul(weights, grid)), by_head, transpose_b=True))
        biases = tf.reduce_sum(weights, 2, keepdims=True) * tf.reshape(value_bias, [heads, size])
        return tf.reshape(values + biases, [-1, hidden])

    def _softmax(self, scores: tf.Tensor) -> tf.Tensor:
        return tf.nn.softmax(scores)

    def _attend(
        self, qkv: Sequence[tf.Tensor], mask: tf.Tensor, keep: tf.Tensor | None
    ) -> tuple[tf.Tensor, Backward]:
        """Scaled dot-product attention on [sequences, heads, width, head size]."""
        q, k, v = qkv
        scores = tf.cast(tf.matmul(q, k, transpose_b=True), tf.float32)
        weights = self._softmax(scores * self._scale + mask)
        kept = weights if keep is None else weights * keep
        low_kept = tf.cast(kept, v.dtype)

        def backward(dy: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
            pull = tf.cast(tf.matmul(dy, v, transpose_b=True), tf.float32) * kept
            d_scores = (pull - weights * tf.reduce_sum(pull, 3, keepdims=True)) * self._scale
            d_scores = tf.cast(d_scores, q.dtype)
            return (
                tf.matmul(d_scores, k),
                tf.matmul(d_scores, q, transpose_a=True),
                tf.matmul(low_kept, dy, transpose_a=True),
            )

        return tf.matmul(low_kept, v), backward


def _swap(x: tf.Tensor) -> tf.Tensor:
    return tf.transpose(x, [1, 0, 2])
