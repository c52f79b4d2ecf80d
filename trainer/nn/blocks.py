"""The blocks that architectures and heads are built from, bound to one graph's weights."""

from __future__ import annotations

from dataclasses import dataclass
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

_DTYPES = {"fp32": tf.float32, "bf16": tf.bfloat16, "fp16": tf.float16}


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


@dataclass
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

    def embedding(self, table: Weight, ids: tf.Tensor) -> tf.Tensor:
        return tf.ensure_shape(ops.lookup(self.weight(table), ids), [None, table.shape[1]])

    def dense(self, x: tf.Tensor, *layers: Affine, fp32: bool = False) -> tf.Tensor:
        """In the run's precision, unless `fp32`. Several layers are joined into one matmul."""
        weight, bias = (self.parameters.get(*part) for part in zip(*layers, strict=True))
        dtype = _DTYPES["fp32" if fp32 else self.tuning.precision]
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
        gain, bias = map(self.weight, layer)
        return ops.layer_norm(x, gain, bias, epsilon, mask, residual, self.tuning.cpu_kernels)

    def first_tokens(self, x: tf.Tensor) -> tf.Tensor:
        """[sequences, width] `x` at each sequence's first token."""
        return ops.lookup(x, self.inputs(sequence_starts))

    activation = staticmethod(ops.activation)
    dropout = staticmethod(ops.dropout)
    tanh = staticmethod(tf.tanh)
