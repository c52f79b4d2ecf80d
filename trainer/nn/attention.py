"""Self-attention, the only place where tokens are padded, and only to their bucket's longest."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from trainer.machine.quiet import tf
from trainer.models.config import BertConfig
from trainer.nn import blocks
from trainer.nn.inputs import Inputs

_Backward = Callable[[tf.Tensor], tuple[tf.Tensor, tf.Tensor, tf.Tensor]]


class Attention:
    def __init__(self, config: BertConfig, inputs: Inputs) -> None:
        self._config, self._inputs = config, inputs
        self._scale = config.head_size**-0.5

    def everywhere(self, qkv: tf.Tensor, keeps: Sequence[tf.Tensor | None]) -> tf.Tensor:
        """From [tokens, 3 * hidden] to [tokens, hidden].

        `keeps` multiply each bucket's probabilities. In training they must be zero for the
        queries that are padding, whose output gradient is an arbitrary row and not zero.
        """
        inputs, hidden, width = self._inputs, self._config.hidden_size, self._config.head_size

        def unpad(parts: Sequence[tf.Tensor], index: tf.Tensor, columns: int) -> tf.Tensor:
            cells = tf.concat([tf.reshape(part, [-1, width]) for part in parts], axis=0)
            return tf.reshape(tf.gather(cells, index), [-1, columns])

        @tf.custom_gradient
        def attend(qkv: tf.Tensor) -> Any:
            rows = tf.reshape(qkv, [-1, width])
            buckets = [
                self._bucket(tf.gather(rows, index), mask, keep)
                for index, mask, keep in zip(
                    inputs["qkv_rows"], inputs["key_masks"], keeps, strict=True
                )
            ]

            def backward(dy: tf.Tensor) -> tf.Tensor:
                rows = tf.reshape(dy, [-1, width])
                triples = [
                    back(tf.gather(rows, index))
                    for (_, back), index in zip(buckets, inputs["context_rows"], strict=True)
                ]
                parts = [triple[part] for part in range(3) for triple in triples]
                return unpad(parts, inputs["from_qkv_buckets"], 3 * hidden)

            contexts = [context for context, _ in buckets]
            return unpad(contexts, inputs["from_buckets"], hidden), backward

        return attend(qkv)

    def from_first(
        self,
        x: tf.Tensor,
        query: tf.Tensor,
        key_weight: tf.Tensor,
        value_weight: tf.Tensor,
        value_bias: tf.Tensor,
        keep: tf.Tensor | None,
    ) -> tf.Tensor:
        """The same for one query a sequence, without working out any token's key or value.

        q·(Wx) is (Wᵀq)·x, and a weighted sum of Wx is W times the weighted sum of x. The key
        bias moves all of a query's scores alike, so the softmax cancels it.
        """
        config, inputs = self._config, self._inputs
        heads, width, hidden = config.num_attention_heads, config.head_size, config.hidden_size
        grid = blocks.rearrange(x, inputs["grid"], inputs["from_grid"])
        queries = _swap(tf.reshape(query * self._scale, [-1, heads, width]))
        probes = _swap(tf.matmul(queries, tf.reshape(key_weight, [heads, width, hidden])))
        shares = tf.nn.softmax(tf.matmul(probes, grid, transpose_b=True) + inputs["grid_mask"])
        if keep is not None:
            shares *= keep
        by_head = tf.reshape(value_weight, [heads, width, hidden])
        values = _swap(tf.matmul(_swap(tf.matmul(shares, grid)), by_head, transpose_b=True))
        biases = tf.reduce_sum(shares, 2, keepdims=True) * tf.reshape(value_bias, [heads, width])
        return tf.reshape(values + biases, [-1, hidden])

    def _bucket(
        self, qkv: tf.Tensor, mask: tf.Tensor, keep: tf.Tensor | None
    ) -> tuple[tf.Tensor, _Backward]:
        q, k, v = tf.unstack(qkv, 3)
        scores = tf.cast(tf.matmul(q, k, transpose_b=True), tf.float32)
        shares = tf.nn.softmax(scores * self._scale + mask)
        kept = shares if keep is None else shares * keep
        low_kept = tf.cast(kept, v.dtype)

        def backward(dy: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
            pull = tf.cast(tf.matmul(dy, v, transpose_b=True), tf.float32) * kept
            d_scores = (pull - shares * tf.reduce_sum(pull, 3, keepdims=True)) * self._scale
            d_scores = tf.cast(d_scores, q.dtype)
            return (
                tf.matmul(d_scores, k),
                tf.matmul(d_scores, q, transpose_a=True),
                tf.matmul(low_kept, dy, transpose_a=True),
            )

        return tf.matmul(low_kept, v), backward


def _swap(x: tf.Tensor) -> tf.Tensor:
    return tf.transpose(x, [1, 0, 2])
