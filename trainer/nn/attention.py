"""Self-attention, the only place where tokens are padded, and only to their bucket's longest.

Its inputs and outputs are viewed as rows of one head's width. One gather then both pads and moves
the heads to the front, so nothing is transposed.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from trainer.machine.quiet import tf
from trainer.nn import ops, rotary, tiles
from trainer.nn.arrays import Array, by_length, padded_width
from trainer.nn.batch import MicroBatch
from trainer.nn.config import Config
from trainer.nn.gradients import custom_gradient
from trainer.nn.inputs import Inputs
from trainer.nn.scores import Backward, Biased, Disentangled, Scores

MASKED = -1e9  # added to a score to hide its key


class Grid(NamedTuple):
    """Some sequences, padded into a rectangle."""

    sequences: Array  # [sequences] their numbers in the micro-batch
    tokens: Array  # [sequences, width] the token in each cell; padding repeats the last
    real: Array  # [sequences, width] bool
    width: Array


def grids(batch: MicroBatch, buckets: int) -> list[Grid]:
    """The sequences in buckets of similar length. A single bucket keeps their order."""
    xp = batch.xp

    def grid(sequences: Array) -> Grid:
        lengths = xp.take(batch.lengths, sequences)
        width = padded_width(xp.largest(lengths, 1))
        columns, lengths = xp.arange(width), lengths[:, None]
        tokens = xp.take(batch.starts, sequences)[:, None] + xp.minimum(columns, lengths - 1)
        return Grid(sequences, tokens, columns < lengths, width)

    return list(map(grid, by_length(batch.lengths, buckets, xp)))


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


def _columns(batch: MicroBatch, buckets: int) -> list[Array]:
    return [batch.xp.arange(grid.width) for grid in batch.get(grids, buckets)]


def _distances(batch: MicroBatch, farthest: int) -> Array:
    """For keys from a whole width before their query to as far after it, from 0 to 2 * farthest."""
    xp = batch.xp
    width = batch.shape.width if batch.shape else padded_width(xp.largest(batch.lengths, 1))
    return xp.minimum(xp.maximum(xp.arange(2 * width + 1) - width + farthest, 0), 2 * farthest)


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

    def local_attention(self, layer: int, queries: tf.Tensor, keys: tf.Tensor) -> tf.Tensor | None:
        """[tiles, heads, queries, keys] the same, given the tokens in each tile."""

    def query_masks(self, layer: int) -> ops.Mask | None:
        """The table of masks, and [heads, tokens] each query's row of it."""


class Attention:
    HAS_CLS_SHORT_CUT = True  # `from_cls`, which pads to the longest sequence

    def __init__(
        self, config: Config, buckets: int, inputs: Inputs, dropout: AttentionDropout
    ) -> None:
        self._heads, self._head_size = config.num_attention_heads, config.head_size
        self._buckets, self._inputs, self._dropout = buckets, inputs, dropout
        self._scale = config.head_size**-0.5
        self._products = Scores(self._scale)
        self._rotations: dict[float, rotary.Rotation] = {}
        self._tiled: dict[int, tuple[list[tiles.Bucket], list[tf.Tensor], tf.Tensor]] = {}

    def __call__(self, qkv: tf.Tensor, layer: int) -> tf.Tensor:
        """From [tokens, 3 * hidden] to [tokens, hidden]."""
        return self._global(qkv, layer, self._products)

    def biased(self, qkv: tf.Tensor, layer: int, by_distance: tf.Tensor) -> tf.Tensor:
        """The same, with a bias on the scores.

        `by_distance` is [2n + 1, heads], for keys from n tokens before their query to n after it.
        Keys that are further away get its first or last row.
        """
        return self._global(qkv, layer, Biased(self._scale, by_distance))

    def within_reach(self, by_distance: np.ndarray) -> tf.Tensor:
        """Such a table, cut or extended to the distances that this micro-batch may have."""
        return tf.gather(by_distance, self._inputs(_distances, len(by_distance) // 2))

    def disentangled(self, qkv: tf.Tensor, layer: int, by_distance: tf.Tensor) -> tf.Tensor:
        """DeBERTa's attention. `by_distance` is like `qkv`, for the distances `within_reach`."""
        by_head = tf.reshape(by_distance, [-1, 3, self._heads, self._head_size])
        return self._global(qkv, layer, Disentangled(self._scale, by_head))

    def rotate(self, qkv: tf.Tensor, theta: float) -> tf.Tensor:
        """`qkv` with rotary positions."""
        if theta not in self._rotations:
            positions = self._inputs(rotary.positions)
            self._rotations[theta] = rotary.rotation(positions, theta, self._heads, self._head_size)
        return rotary.rotate(qkv, self._rotations[theta], self._head_size)

    def local(self, qkv: tf.Tensor, layer: int, reach: int) -> tf.Tensor:
        """Attention to the tokens that are at most `reach` away."""
        size, hidden = self._head_size, self._heads * self._head_size
        buckets, masks, from_tiles = self._tiles(reach)
        keeps = [
            self._dropout.local_attention(layer, each.queries.tokens, each.keys.tokens)
            for each in buckets
        ]

        @custom_gradient
        def attend(qkv: tf.Tensor) -> Any:
            rows = tf.reshape(qkv, [-1, size])
            attended = [
                self._attend(self._products, [tf.gather(rows, x) for x in each.qkv_rows], *masked)
                for each, *masked in zip(buckets, masks, keeps, strict=True)
            ]

            def backward(dy: tf.Tensor) -> tf.Tensor:
                dy, parts = tf.reshape(dy, [-1, size]), []
                for each, (_, back) in zip(buckets, attended, strict=True):
                    parts += back(tf.gather(dy, each.context_rows) * tf.cast(each.real, dy.dtype))
                index = [tf.reshape(index, [-1]) for each in buckets for index in each.qkv_rows]
                cells, count = self._end_to_end(parts), tf.shape(rows)[0]
                summed = tf.math.unsorted_segment_sum(cells, tf.concat(index, 0), count)
                return tf.reshape(summed, [-1, 3 * hidden])  # A key is in several tiles.

            return self._unpad([context for context, _ in attended], from_tiles, hidden), backward

        return attend(qkv)

    def _tiles(self, reach: int) -> tuple[list[tiles.Bucket], list[tf.Tensor], tf.Tensor]:
        """The buckets, their masks, and [tokens, heads] each token's rows in their outputs."""
        if reach not in self._tiled:
            heads, layout = (
                self._heads,
                self._inputs(tiles.tiles, reach, self._buckets, self._heads),
            )
            pairs = zip(layout.queries, layout.keys, strict=True)
            buckets = [tiles.bucket(queries, keys, reach, heads) for queries, keys in pairs]
            masks = [tf.where(each.seen, 0.0, MASKED) for each in buckets]
            rows = layout.firsts[:, None] + layout.strides[:, None] * np.arange(heads)
            self._tiled[reach] = buckets, masks, rows
        return self._tiled[reach]

    def _global(self, qkv: tf.Tensor, layer: int, scores: Scores) -> tf.Tensor:
        """In training, dropout must zero the queries that are padding.

        Their output gradient is an arbitrary row, and not zero.
        """
        size, hidden = self._head_size, self._heads * self._head_size
        forward = self._inputs(_forward, self._buckets, self._heads)
        keeps = self._dropout.attention(layer)
        tables: list[list[tf.Tensor]] = [[]] * self._buckets
        if scores is not self._products:
            tables = list(map(scores.tables, self._inputs(_columns, self._buckets)))

        @custom_gradient
        def attend(qkv: tf.Tensor, *_: tf.Tensor) -> Any:
            rows = tf.reshape(qkv, [-1, size])
            buckets = [
                self._attend(scores, tf.unstack(tf.gather(rows, index), 3), mask, keep, *own)
                for index, mask, keep, own in zip(
                    forward.qkv_rows, forward.key_masks, keeps, tables, strict=True
                )
            ]

            def backward(dy: tf.Tensor) -> list[tf.Tensor]:
                arrays = self._inputs(_backward, self._buckets, self._heads)
                rows = tf.reshape(dy, [-1, size])
                found = [
                    back(tf.gather(rows, index))
                    for (_, back), index in zip(buckets, arrays.context_rows, strict=True)
                ]
                parts = [each[part] for part in range(3) for each in found]
                d_qkv = self._unpad(parts, arrays.from_qkv_buckets, 3 * hidden)
                return [d_qkv, *(d_table for each in found for d_table in each[3:])]

            contexts = [context for context, _ in buckets]
            return self._unpad(contexts, forward.from_buckets, hidden), backward

        return attend(qkv, *tf.nest.flatten(tables))

    def _end_to_end(self, parts: Sequence[tf.Tensor]) -> tf.Tensor:
        return tf.concat([tf.reshape(part, [-1, self._head_size]) for part in parts], axis=0)

    def _unpad(self, parts: Sequence[tf.Tensor], index: tf.Tensor, columns: int) -> tf.Tensor:
        return tf.reshape(tf.gather(self._end_to_end(parts), index), [-1, columns])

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

    def _attend(
        self,
        scores: Scores,
        qkv: Sequence[tf.Tensor],
        mask: tf.Tensor,
        keep: tf.Tensor | None,
        *tables: tf.Tensor,
    ) -> tuple[tf.Tensor, Backward]:
        """Attention on [sequences, heads, width, head size].

        The backward function gives the gradients of Q, K, V and the `tables` of the scores.
        """
        q, k, v = qkv
        logits, back = scores(q, k, *tables)
        weights = tf.nn.softmax(logits + mask)
        kept = weights if keep is None else weights * keep
        low_kept = tf.cast(kept, v.dtype)

        def backward(dy: tf.Tensor) -> list[tf.Tensor]:
            pull = tf.cast(tf.matmul(dy, v, transpose_b=True), tf.float32) * kept
            dq, dk, *d_tables = back(pull - weights * tf.reduce_sum(pull, 3, keepdims=True))
            return [dq, dk, tf.matmul(low_kept, dy, transpose_a=True), *d_tables]

        return tf.matmul(low_kept, v), backward


def _swap(x: tf.Tensor) -> tf.Tensor:
    return tf.transpose(x, [1, 0, 2])
