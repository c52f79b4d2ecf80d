"""Attention from XLA's own ops: sequences are packed in rows, under a block-diagonal mask."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from trainer.machine.quiet import tf
from trainer.nn import gradients
from trainer.nn.arrays import Array
from trainer.nn.attention import MASKED, Attention
from trainer.nn.batch import MicroBatch
from trainer.nn.compiled.shapes import pack
from trainer.nn.scores import Scores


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

    HAS_CLS_SHORT_CUT = False

    def _global(self, qkv: tf.Tensor, layer: int, scores: Scores) -> tf.Tensor:
        heads, size, layout = self._heads, self._head_size, self._inputs(packs)
        count, width = tf.unstack(tf.shape(layout.tokens))
        together = tf.equal(layout.sequences[:, None, :, None], layout.sequences[:, None, None, :])
        mask = tf.where(together, 0.0, MASKED)
        (keep,) = self._dropout.attention(layer)

        def packed(x: tf.Tensor) -> tf.Tensor:
            cells = tf.reshape(tf.gather(x, layout.tokens), [count, width, heads, size])
            return tf.transpose(cells, [0, 2, 1, 3])

        def unpacked(x: tf.Tensor) -> tf.Tensor:
            cells = tf.reshape(tf.transpose(x, [0, 2, 1, 3]), [-1, heads * size])
            return tf.gather(cells, layout.cells)

        @gradients.custom_gradient
        def attend(qkv: tf.Tensor, *tables: tf.Tensor) -> Any:
            parts = [*map(packed, tf.split(qkv, 3, axis=1))]
            context, back = self._attend(scores, parts, mask, keep, *tables)

            def backward(dy: tf.Tensor) -> list[tf.Tensor]:
                dy = packed(dy)
                if tables:  # All cells add to their gradients. With no filler, empty ones have one.
                    dy *= tf.cast(layout.sequences[:, None, :, None] >= 0, dy.dtype)
                found = back(dy)
                return [tf.concat([*map(unpacked, found[:3])], 1), *found[3:]]

            return unpacked(context), backward

        return attend(qkv, *scores.tables(tf.range(width)))
