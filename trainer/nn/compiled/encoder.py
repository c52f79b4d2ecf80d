"""The encoder's blocks in a program, from XLA's own ops."""

from __future__ import annotations

from typing import Any

from trainer.machine.quiet import tf
from trainer.nn import ops
from trainer.nn.arrays import Array
from trainer.nn.attention import Attention
from trainer.nn.blocks import DTYPES
from trainer.nn.compiled.attention import PackedAttention
from trainer.nn.encoder import Encoder
from trainer.nn.gradients import custom_gradient
from trainer.nn.parameters import Parameters
from trainer.nn.weight import Affine, Weight

_FEW_ROWS = 2


class ProgramEncoder(Encoder):
    parameters: Parameters

    def dense(self, x: tf.Tensor, *layers: Affine, fp32: bool = False) -> tf.Tensor:
        weight, bias = self.stacked(*layers)
        dtype = DTYPES["fp32" if fp32 else self.tuning.precision]
        return ops.dense(x, weight, bias, dtype, False, self.parameters.low(weight, dtype))

    def embedding(self, table: Weight, ids: Array) -> tf.Tensor:
        """A scatter into a few rows, as of token types, would have all threads wait on one."""
        if table.shape[0] > _FEW_ROWS:
            return super().embedding(table, ids)

        @custom_gradient
        def gather(rows: tf.Tensor) -> Any:
            def backward(dy: tf.Tensor) -> tf.Tensor:
                chosen = (tf.equal(ids, row)[:, None] for row in range(table.shape[0]))
                return tf.stack([tf.reduce_sum(tf.where(each, dy, 0.0), 0) for each in chosen])

            return tf.gather(rows, ids), backward

        return gather(self.weight(table))

    def _attention(self) -> Attention:
        return PackedAttention(self.config, 1, self.inputs, self.masks)
