"""The encoder's blocks on the fused CPU kernels of `trainer/kernels`.

A dense layer's bias is added by the kernel that reads its output. So `dense` notes what its result
is the sum of, and the next block takes the two parts. If nothing else reads the sum, it never runs.
Any block that is not here stays plain.
"""

from __future__ import annotations

import functools
from typing import Any

from trainer.errors import TrainerError
from trainer.kernels import library
from trainer.machine import hardware
from trainer.machine.quiet import tf
from trainer.nn import ops
from trainer.nn.arrays import Array
from trainer.nn.attention import Attention
from trainer.nn.batch import MicroBatch
from trainer.nn.encoder import Encoder
from trainer.nn.gradients import custom_gradient
from trainer.nn.weight import Affine

_WHOLE_SEQUENCE = 2**24  # a reach beyond any length


@functools.cache
def kernels() -> Any:
    """The module of the ops, whose inputs and outputs are listed at the end of their sources."""
    try:
        return tf.load_op_library(str(library.best()))
    except tf.errors.OpError as error:
        raise TrainerError(
            f"the fused CPU kernels do not load ({error.message}). Run `trainer install-horovod "
            "--rebuild`, or use --kernels plain."
        ) from None


class FusedAttention(Attention):
    def __call__(self, qkv: tf.Tensor, layer: int) -> tf.Tensor:
        return self.local(qkv, layer, _WHOLE_SEQUENCE)

    def local(self, qkv: tf.Tensor, layer: int, reach: int) -> tf.Tensor:
        mask = self._dropout.query_masks(layer)
        return attention(*_unbiased(qkv), self._inputs(_lengths), self._heads, mask, reach)


class FusedEncoder(Encoder):
    def dense(self, x: tf.Tensor, *layers: Affine, fp32: bool = False) -> tf.Tensor:
        weight, bias = self.stacked(*layers)
        if fp32 or self.tuning.precision == "fp32":
            product = ops.dense(x, weight, None, tf.float32, on_cpu=True)
        elif library.IS_X86 and hardware.has_native_bf16():
            product = bf16_dense(x, weight, self.tuning.constant_weights)
        else:
            product = ops.dense(x, weight, None, tf.bfloat16, on_cpu=True)
        if bias is None:
            return product
        total = tf.nn.bias_add(product, tf.cast(bias, product.dtype))
        total.op.parts = product, bias
        return total

    def norm(
        self,
        x: tf.Tensor,
        layer: Affine,
        epsilon: float,
        mask: ops.Mask | None = None,
        residual: tf.Tensor | None = None,
    ) -> tf.Tensor:
        gain, shift = self.stacked(layer)
        shift = tf.zeros(gain.shape) if shift is None else shift
        return norm(*_unbiased(x), gain, shift, epsilon, mask, residual)

    def activation(self, x: tf.Tensor, name: str) -> tf.Tensor:
        return gelu(*_unbiased(x), name) if name.startswith("gelu") else ops.activation(x, name)

    def _attention(self) -> Attention:
        return FusedAttention(self.config, self.tuning.buckets, self.inputs, self.masks)


def bf16_dense(x: tf.Tensor, weight: tf.Tensor, is_constant: bool) -> tf.Tensor:
    """`x @ weight.T` in bf16. A constant weight is cast and laid out once, at its first use."""
    matmul = kernels().trainer_matmul

    @custom_gradient
    def block(x: tf.Tensor, weight: tf.Tensor) -> Any:
        def backward(dy: tf.Tensor) -> Any:
            d_weight = _like(weight, matmul(dy, x, tf.float32, transpose_a=True))
            with tf.control_dependencies([d_weight]):  # First, as in `ops.dense`.
                return _like(x, matmul(dy, weight, x.dtype)), d_weight

        y = matmul(x, weight, tf.bfloat16, transpose_b=True, constant_b=is_constant)
        y.set_shape([None, weight.shape[0]])
        return y, backward

    return block(x, weight)


def norm(
    x: tf.Tensor,
    bias: tf.Tensor,
    gain: tf.Tensor,
    shift: tf.Tensor,
    epsilon: float,
    mask: ops.Mask | None,
    residual: tf.Tensor | None,
) -> tf.Tensor:
    """`LayerNorm(dropout(x + bias) + residual)`, in fp32."""

    @custom_gradient
    def block(x: tf.Tensor, bias: tf.Tensor, gain: tf.Tensor, shift: tf.Tensor, *added: Any) -> Any:
        given = x, bias, added[0] if added else tf.zeros([0]), gain, *_or_no_dropout(mask)

        def backward(dy: tf.Tensor) -> Any:
            d = kernels().trainer_norm_grad(*given, dy, epsilon)
            found = d.dx, d.d_bias, d.d_gain, d.d_shift, d.d_residual
            return list(map(_like, (x, bias, gain, shift, *added), found))

        return _like(x, kernels().trainer_norm(*given, shift, epsilon)), backward

    return block(x, bias, gain, shift, *([] if residual is None else [residual]))


def gelu(x: tf.Tensor, bias: tf.Tensor, name: str = "gelu") -> tf.Tensor:
    """`GELU(x + bias)`. By any other `name`, it is the approximation by tanh."""
    op = "trainer_gelu" if name == "gelu" else "trainer_tanh_gelu"

    @custom_gradient
    def block(*given: tf.Tensor) -> Any:
        def backward(dy: tf.Tensor) -> Any:
            return list(map(_like, given, getattr(kernels(), f"{op}_grad")(*given, dy)))

        return _like(x, getattr(kernels(), op)(*given)), backward

    return block(x, bias)


def attention(
    qkv: tf.Tensor,
    bias: tf.Tensor,
    lengths: tf.Tensor,
    heads: int,
    mask: ops.Mask | None,
    reach: int = _WHOLE_SEQUENCE,
) -> tf.Tensor:
    """From `qkv + bias` to [tokens, hidden]. The index of `mask` is [heads, tokens]."""
    layout = lengths, *_or_no_dropout(mask)

    @custom_gradient
    def block(*given: tf.Tensor) -> Any:
        def backward(dy: tf.Tensor) -> Any:
            found = kernels().trainer_attention_grad(*given, *layout, dy, heads, reach)
            return list(map(_like, given, found))

        y = kernels().trainer_attention(*given, *layout, heads, reach)
        y.set_shape([None, qkv.shape[1] // 3])
        return y, backward

    return block(qkv, bias)


def _lengths(batch: MicroBatch) -> Array:
    return batch.lengths


def _unbiased(x: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """A matrix and a bias whose sum is `x`."""
    return getattr(x.op, "parts", None) or (x, tf.zeros([x.shape[1]]))


def _or_no_dropout(mask: ops.Mask | None) -> ops.Mask:
    return mask or ops.Mask(tf.zeros([0, 0]), tf.zeros([0], tf.int64))


def _like(model: tf.Tensor, output: tf.Tensor) -> tf.Tensor:
    output.set_shape(model.shape)
    return output
