"""Attention and dropout in fixed shapes: sequences packed in rows, with a block-diagonal mask."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from trainer.machine.quiet import tf
from trainer.nn import dropout, gradients
from trainer.nn.architecture import Architecture
from trainer.nn.arrays import Array
from trainer.nn.attention import MASKED, Attention, score_bias
from trainer.nn.batch import MicroBatch
from trainer.nn.compiled.shapes import pack
from trainer.nn.inputs import Inputs


class Packs(NamedTuple):
    """All int32, which a GPU computes addresses with more quickly."""

    tokens: Array  # [packs, width] the token in each cell; in an empty one, the last token
    sequences: Array  # [packs, width] its sequence; -1 in an empty one
    positions: Array  # [packs, width] its position in that sequence
    cells: Array  # [tokens] the inverse of `tokens`; for filler, an empty cell


def packs(batch: MicroBatch) -> Packs:
    """If there is filler, the last token is filler, and some cell is empty."""
    assert batch.shape is not None
    tokens, _, _, count, width = batch.shape
    assert count * width >= tokens
    cells = pack(batch.lengths, width)[0][batch.token_sequences] + batch.positions

    def by_cell(values: np.ndarray, empty: int) -> np.ndarray:
        grid = np.full(count * width, empty, np.int32)
        grid[cells] = values
        return grid.reshape(count, width)

    sequences = by_cell(batch.token_sequences, -1)
    return Packs(
        by_cell(np.arange(len(cells)), tokens - 1),
        sequences,
        by_cell(batch.positions, 0),
        batch.per_token(cells.astype(np.int32), int(sequences.argmin())),
    )


class PackedAttention(Attention):
    """Empty cells attend only to each other, so nothing that they compute reaches a real token.

    They and the filler tokens read each other, so the filler's gradient stays zero without a mask.
    """

    def _global(self, qkv: tf.Tensor, layer: int, by_distance: tf.Tensor | None) -> tf.Tensor:
        heads, size, layout = self._heads, self._head_size, self._inputs(packs)
        count, width = tf.unstack(tf.shape(layout.tokens))
        together = tf.equal(layout.sequences[:, None, :, None], layout.sequences[:, None, None, :])
        gradients.keep(together)
        mask = tf.where(together, 0.0, MASKED)
        (keep,) = self._dropout.attention(layer)

        def packed(x: tf.Tensor) -> tf.Tensor:
            cells = tf.reshape(tf.gather(x, layout.tokens), [count, width, heads, size])
            return tf.transpose(cells, [0, 2, 1, 3])

        def unpacked(x: tf.Tensor) -> tf.Tensor:
            cells = tf.reshape(tf.transpose(x, [0, 2, 1, 3]), [-1, heads * size])
            return tf.gather(cells, layout.cells)

        @gradients.custom_gradient
        def attend(qkv: tf.Tensor, *biases: tf.Tensor) -> Any:
            parts = [*map(packed, tf.split(qkv, 3, axis=1))]
            context, back = self._attend(parts, mask, keep, *biases)

            def backward(dy: tf.Tensor) -> list[tf.Tensor]:
                found = back(packed(dy))
                return [tf.concat([*map(unpacked, found[:3])], 1), *found[3:]]

            return unpacked(context), backward

        biases = [] if by_distance is None else [score_bias(by_distance, tf.range(width))]
        return attend(qkv, *biases)

    def _softmax(self, scores: tf.Tensor) -> tf.Tensor:
        """Spelled out, so that the backward pass can recompute it from the two reductions."""
        highest = tf.reduce_max(scores, axis=-1, keepdims=True)
        powers = tf.exp(scores - highest)
        scale = 1 / tf.reduce_sum(powers, axis=-1, keepdims=True)
        gradients.keep(highest, scale)
        return powers * scale


class PackedDropout(dropout.Dropout):
    """The same masks as `Dropout`, picked on the device, so that one set of keys serves all sites.

    `constant` makes a site's multiplier an argument of the program, so all layers can share it.
    """

    def __init__(
        self,
        config: Architecture,
        tables: dropout.Tables,
        inputs: Inputs,
        constant: Callable[[np.int64], tf.Tensor],
    ) -> None:
        super().__init__(config, tables, inputs, buckets=1)
        self._constant = constant

    def attention(self, layer: int) -> Sequence[tf.Tensor | None]:
        if (table := self._tables.attention) is None:
            return [None]
        rows = self._hashed(self._inputs(_query_keys, self._heads), layer)
        positions = self._inputs(packs).positions
        columns = tf.range(tf.shape(positions)[1])
        # Each query's mask starts under the first key of its own sequence. What falls under other
        # sequences is multiplied by zero, and XLA clamps an index that is out of range.
        firsts = rows * table.shape[1] + (positions - columns)[:, None, :]
        gradients.keep(firsts)
        return [tf.gather(tf.reshape(table, [-1]), firsts[:, :, :, None] + columns)]

    def _picks(self, site: int, unit: str) -> tf.Tensor:
        return self._hashed(self._inputs(dropout.hidden_keys, unit), site)

    def _query_picks(self, layer: int) -> tf.Tensor:
        keys = self._inputs(dropout.token_head_keys, self._heads)
        return tf.cast(self._hashed(keys, layer), tf.int64)

    def _hashed(self, keys: tf.Tensor, site: int) -> tf.Tensor:
        product = keys * self._constant(dropout.multiplier(site))
        top = tf.bitwise.right_shift(product, 64 - dropout.MASK_BITS)
        return tf.bitwise.bitwise_and(tf.cast(top, tf.int32), dropout.MASKS - 1)


def _query_keys(batch: MicroBatch, heads: int) -> Array:
    """[packs, heads, width]"""
    return batch.get(dropout.token_head_keys, heads)[batch.get(packs).tokens].swapaxes(1, 2)
