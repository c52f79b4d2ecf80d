"""The blocks that architectures and heads are built from, bound to one graph's weights."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from trainer.machine.quiet import tf
from trainer.nn import ops
from trainer.nn.arrays import Array
from trainer.nn.attention import Attention
from trainer.nn.batch import MicroBatch
from trainer.nn.dropout import NoDropout
from trainer.nn.inputs import Inputs
from trainer.nn.parameters import WeightSource
from trainer.nn.tuning import Tuning
from trainer.nn.weight import Affine, Weight

DTYPES = {"fp32": tf.float32, "bf16": tf.bfloat16, "fp16": tf.float16}


class TokenIds(NamedTuple):
    """[tokens] each."""

    words: Array
    positions: Array
    types: Array


def token_ids(batch: MicroBatch, type_vocab_size: int) -> TokenIds:
    words, types = (batch.xp.cast(x, np.int64) for x in (batch.tokens.ids, batch.tokens.types))
    types = batch.xp.minimum(types, type_vocab_size - 1)
    return TokenIds(*map(batch.per_token, (words, batch.positions, types)))


def sequence_starts(batch: MicroBatch) -> Array:
    return batch.per_sequence(batch.starts)


class Blocks:
    parameters: WeightSource
    inputs: Inputs
    tuning: Tuning
    attention: Attention
    masks: NoDropout
    type_vocab_size: int

    @property
    def ids(self) -> TokenIds:
        return self.inputs(token_ids, self.type_vocab_size)

    def weight(self, weight: Weight) -> tf.Tensor:
        return self.parameters.get(weight)

    def stacked(self, *layers: Affine) -> tuple[tf.Tensor, tf.Tensor | None]:
        """The weights and the biases of layers that all have a bias, or all have none."""
        weight = self.parameters.get(*(layer.weight for layer in layers))
        biases = [layer.bias for layer in layers if layer.bias]
        return weight, self.parameters.get(*biases) if biases else None

    def embedding(self, table: Weight, ids: Array) -> tf.Tensor:
        return tf.ensure_shape(ops.lookup(self.weight(table), ids), [None, table.shape[1]])

    def dense(self, x: tf.Tensor, *layers: Affine, fp32: bool = False) -> tf.Tensor:
        """In the run's precision, unless `fp32`. Several layers are joined into one matmul."""
        weight, bias = self.stacked(*layers)
        dtype = DTYPES["fp32" if fp32 else self.tuning.precision]
        return ops.dense(x, weight, bias, dtype, self.tuning.cpu_kernels)

    def norm(
        self,
        x: tf.Tensor,
        layer: Affine,
        epsilon: float,
        mask: ops.Mask | None = None,
        residual: tf.Tensor | None = None,
    ) -> tf.Tensor:
        """`LayerNorm(dropout(x) + residual)`, in fp32."""
        gain, bias = self.stacked(layer)
        residual = None if residual is None else tf.cast(residual, tf.float32)
        return ops.layer_norm(x, gain, bias, epsilon, mask, residual, self.tuning.cpu_kernels)

    def add(self, residual: tf.Tensor, x: tf.Tensor, mask: ops.Mask | None = None) -> tf.Tensor:
        """`residual + dropout(x)`, in fp32."""
        return residual + ops.dropout(tf.cast(x, tf.float32), mask)

    def gated(self, x: tf.Tensor, activation: str) -> tf.Tensor:
        """The activation of the left half of `x`, times the right half."""
        left, right = tf.split(x, 2, axis=1)
        return self.activation(left, activation) * right

    def first_tokens(self, x: tf.Tensor) -> tf.Tensor:
        """[sequences, width] `x` at each sequence's first token."""
        return ops.lookup(x, self.inputs(sequence_starts))

    activation = staticmethod(ops.activation)
    dropout = staticmethod(ops.dropout)
    tanh = staticmethod(tf.tanh)
