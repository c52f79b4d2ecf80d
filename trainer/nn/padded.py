"""A micro-batch made in the graph from ordinary padded inputs, as an exported model needs."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar

import numpy as np

from trainer.machine.quiet import tf
from trainer.nn.arrays import Array, Backend
from trainer.nn.batch import MicroBatch
from trainer.nn.inputs import Inputs
from trainer.text.tokens import Tokens, Words

T = TypeVar("T")
NAMES = ("input_ids", "attention_mask", "token_type_ids")


class GraphBackend(Backend):
    """The operations of index arrays, in TensorFlow."""

    def size(self, vector: Array) -> Array:
        return tf.size(vector, tf.int64)

    def arange(self, count: Array) -> Array:
        return tf.range(count, dtype=tf.int64)

    def cast(self, values: Array, dtype: type[np.number]) -> Array:
        return tf.cast(values, dtype)

    def take(self, values: Array, index: Array) -> Array:
        return tf.gather(values, index)

    def concat(self, vectors: Sequence[Array]) -> Array:
        return tf.concat(vectors, 0)

    def stack(self, arrays: Sequence[Array], axis: int) -> Array:
        return tf.stack(arrays, axis)

    def minimum(self, a: Array, b: Array) -> Array:
        return tf.minimum(a, b)

    def maximum(self, a: Array, b: Array) -> Array:
        return tf.maximum(a, b)

    def largest(self, vector: Array, at_least: int) -> Array:
        return tf.maximum(tf.reduce_max(vector), at_least)

    def argsort(self, vector: Array) -> Array:
        return tf.cast(tf.math.top_k(-vector, tf.size(vector)).indices, tf.int64)

    def bincount(self, vector: Array, bins: Array) -> Array:
        return tf.math.unsorted_segment_sum(tf.ones_like(vector), vector, bins)

    def starts(self, lengths: Array) -> Array:
        return tf.cumsum(lengths, exclusive=True)

    def owners(self, lengths: Array) -> Array:
        return tf.where(self.arange(self.largest(lengths, 0)) < lengths[:, None])[:, 0]


class PaddedInputs(Inputs):
    """Each row is one sequence. Masked tokens are dropped wherever they stand.

    A row with no token keeps its first, so that a server may fill a batch with rows of zeros.
    """

    def __init__(self) -> None:
        self.placeholders = {name: placeholder(name) for name in NAMES}
        ids, mask, types = self.placeholders.values()
        self.placeholders |= self.more_placeholders()
        with tf.name_scope("inputs/"):
            real = tf.not_equal(mask, 0)
            empty = ~tf.reduce_any(real, axis=1, keepdims=True)
            real |= empty & tf.equal(tf.range(tf.shape(mask)[1]), 0)
            cells, lengths = tf.where(real), tf.reduce_sum(tf.cast(real, tf.int64), axis=1)
            words = self.words(cells, lengths)
            ids, types = tf.gather_nd(ids, cells), tf.gather_nd(types, cells)
            tokens = Tokens(ids, types, lengths, tf.ones_like(lengths), words=words)
        super().__init__(MicroBatch(tokens, xp=GraphBackend()))

    def more_placeholders(self) -> dict[str, tf.Tensor]:
        """The inputs that a subclass adds."""
        return {}

    def words(self, cells: tf.Tensor, lengths: tf.Tensor) -> Words | None:
        """The words of the rows, if they have any. `cells` are the places of the real tokens."""
        return None

    def _tensors(self, compute: Callable[..., T], arguments: tuple[Hashable, ...]) -> T:
        return self.sample.get(compute, *arguments)


def placeholder(name: str, *more_axes: int) -> tf.Tensor:
    return tf.compat.v1.placeholder(tf.int32, [None, None, *more_axes], name)
