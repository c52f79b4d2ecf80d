"""How attention scores a query against a key: by their product, and perhaps by their distance.

Queries and keys are [sequences, heads, width, head size], and scores are in fp32.
"""

from __future__ import annotations

from collections.abc import Callable

from trainer.machine.quiet import tf
from trainer.nn import ops

Backward = Callable[[tf.Tensor], list[tf.Tensor]]


class Scores:
    """The scaled dot product."""

    def __init__(self, scale: float) -> None:
        self._scale = scale

    def tables(self, columns: tf.Tensor) -> list[tf.Tensor]:
        """What else it reads, for scores whose `columns` count from 0 to the width."""
        return []

    def __call__(
        self, q: tf.Tensor, k: tf.Tensor, *tables: tf.Tensor
    ) -> tuple[tf.Tensor, Backward]:
        """The backward function gives the gradients of all the arguments."""

        def backward(dy: tf.Tensor) -> list[tf.Tensor]:
            dy = tf.cast(dy * self._scale, q.dtype)
            return [tf.matmul(dy, k), tf.matmul(dy, q, transpose_a=True)]

        return tf.cast(tf.matmul(q, k, transpose_b=True), tf.float32) * self._scale, backward


class Biased(Scores):
    """Plus a number for each head and distance."""

    def __init__(self, scale: float, by_distance: tf.Tensor) -> None:
        super().__init__(scale)
        self._by_distance = by_distance

    def tables(self, columns: tf.Tensor) -> list[tf.Tensor]:
        farthest = self._by_distance.shape[0] // 2
        rows = tf.minimum(tf.maximum(columns - columns[:, None] + farthest, 0), 2 * farthest)
        return [tf.transpose(ops.lookup(self._by_distance, rows), [2, 0, 1])]

    def __call__(
        self, q: tf.Tensor, k: tf.Tensor, *tables: tf.Tensor
    ) -> tuple[tf.Tensor, Backward]:
        scores, back = super().__call__(q, k)
        return scores + tables[0], lambda dy: [*back(dy), tf.reduce_sum(dy, 0)]


class Disentangled(Scores):
    """Plus the query times the key of the distance, and the key times the query of the distance.

    Each token is multiplied by all distances, and its row is then shifted into place, as by Huang
    et al. 2019, "Music Transformer". So nothing is gathered for each pair of tokens.
    """

    def __init__(self, scale: float, by_distance: tf.Tensor) -> None:
        """`by_distance` is [2n + 1, 3, heads, head size], where n is at least the width."""
        super().__init__(scale / 3**0.5)
        self._queries, self._keys, _ = tf.unstack(tf.cast(by_distance, tf.float32), 3, axis=1)

    def tables(self, columns: tf.Tensor) -> list[tf.Tensor]:
        """[heads, 2 * width, head size] for the queries and the keys, as each sees the other."""
        middle = tf.shape(self._keys, columns.dtype)[0] // 2
        ahead = tf.concat([columns - tf.size(columns, columns.dtype), columns], 0)
        found = ops.lookup(self._keys, middle + ahead), ops.lookup(self._queries, middle - ahead)
        return [tf.transpose(table, [1, 0, 2]) for table in found]

    def __call__(
        self, q: tf.Tensor, k: tf.Tensor, *tables: tf.Tensor
    ) -> tuple[tf.Tensor, Backward]:
        scores, back = super().__call__(q, k)
        (of_q, back_q), (of_k, back_k) = map(self._against_distances, (q, k), tables)

        def backward(dy: tf.Tensor) -> list[tf.Tensor]:
            dq, dk = back(dy)
            (more_dq, d_keys), (more_dk, d_queries) = back_q(dy), back_k(_transposed(dy))
            return [dq + more_dq, dk + more_dk, d_keys, d_queries]

        return scores + of_q + _transposed(of_k), backward

    def _against_distances(self, x: tf.Tensor, table: tf.Tensor) -> tuple[tf.Tensor, Backward]:
        """At [i, j], token i of `x` times row `width + j - i` of the table."""
        table = tf.cast(table * self._scale, x.dtype)
        count, heads, width, _ = tf.unstack(tf.shape(x), 4)
        square, wide, skewed = width * 2 * width, 2 * width, 2 * width - 1

        def backward(dy: tf.Tensor) -> list[tf.Tensor]:
            dy = tf.pad(tf.cast(dy, x.dtype), [[0, 0], [0, 0], [0, 0], [0, skewed - width]])
            dy = tf.pad(tf.reshape(dy, [count * heads, square - width]), [[0, 0], [width, 0]])
            dy = tf.reshape(dy, [count, heads, width, wide])
            d_tables = tf.cast(tf.matmul(dy, x, transpose_a=True), tf.float32)
            return [tf.matmul(dy, table), tf.reduce_sum(d_tables, 0) * self._scale]

        flat = tf.reshape(tf.matmul(x, table, transpose_b=True), [count * heads, square])
        shifted = tf.reshape(flat[:, width:], [count, heads, width, skewed])
        return tf.cast(shifted[:, :, :, :width], tf.float32), backward


def _transposed(scores: tf.Tensor) -> tf.Tensor:
    return tf.transpose(scores, [0, 1, 3, 2])
