"""The encoder's arithmetic, with gradients written out.

Automatic differentiation would keep more tensors alive and make about twice the passes over
them. Tests check every gradient against PyTorch's. The functions that hold no matrix product are
compiled by XLA when it is on; products stay with the platform's own library, which is faster.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from trainer.machine.quiet import tf

Draw = tuple[tf.Tensor, tf.Tensor]  # a table of dropout masks, and the row of it for each token


def dense(x: tf.Tensor, weight: tf.Tensor, bias: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    """`x @ weight.T + bias`, computed and returned in `dtype`."""

    @tf.custom_gradient
    def product(x: tf.Tensor, weight: tf.Tensor, bias: tf.Tensor) -> Any:
        low_x, low_weight = tf.cast(x, dtype), tf.cast(weight, dtype)

        def backward(dy: tf.Tensor) -> Any:
            d_weight = tf.cast(tf.matmul(dy, low_x, transpose_a=True), tf.float32)
            d_bias = tf.cast(column_sums(dy), tf.float32)
            # The weights' gradients come first: their exchange then overlaps the layers below.
            with tf.control_dependencies([d_weight, d_bias]):
                return tf.cast(tf.matmul(dy, low_weight), x.dtype), d_weight, d_bias

        y = tf.matmul(low_x, low_weight, transpose_b=True)
        return tf.nn.bias_add(y, tf.cast(bias, dtype)), backward

    return product(x, weight, bias)


def activation(x: tf.Tensor, name: str, xla: bool) -> tf.Tensor:
    if name == "relu":
        return tf.nn.relu(x)
    if name != "gelu":
        return tf.nn.gelu(x, approximate=True)

    @tf.custom_gradient
    def gelu(x: tf.Tensor) -> Any:
        if xla:  # Fused, the CDF is cheaper to work out again than to keep.
            return _compiled(_gelu, xla)(x), lambda dy: _compiled(_gelu_backward, xla)(dy, x)
        cdf = _normal_cdf(x)
        return _gelu(x, cdf), lambda dy: _gelu_backward(dy, x, cdf)

    return gelu(x)


def norm(
    x: tf.Tensor,
    gain: tf.Tensor,
    bias: tf.Tensor,
    epsilon: float,
    *,
    draw: Draw | None = None,
    residual: tf.Tensor | None = None,
    xla: bool = False,
) -> tf.Tensor:
    """`LayerNorm(dropout(x) + residual)`, in fp32."""

    @tf.custom_gradient
    def block(x: tf.Tensor, gain: tf.Tensor, bias: tf.Tensor, *added: tf.Tensor) -> Any:
        y, *saved = _compiled(_norm, xla)(x, gain, bias, epsilon, draw, *added)

        def backward(dy: tf.Tensor) -> Any:
            dx, d_sum, d_gain = _compiled(_norm_backward, xla)(dy, gain, *saved, draw, x.dtype)
            return dx, column_sums(d_gain), column_sums(dy), *([d_sum] if added else [])

        return y, backward

    return block(x, gain, bias, *([] if residual is None else [residual]))


def dropped(x: tf.Tensor, draw: Draw | None) -> tf.Tensor:
    return x if draw is None else x * tf.gather(*draw)


def rearrange(x: tf.Tensor, index: tf.Tensor, inverse: tf.Tensor) -> tf.Tensor:
    """Gather rows, where `inverse` finds each row's one copy that has a gradient."""

    @tf.custom_gradient
    def gather(x: tf.Tensor) -> Any:
        return tf.gather(x, index), lambda dy: tf.gather(tf.reshape(dy, [-1, x.shape[1]]), inverse)

    return gather(x)


def lookup(table: tf.Tensor, index: tf.Tensor) -> tf.Tensor:
    """Gather rows, with a dense gradient in which repeated rows are already summed."""

    @tf.custom_gradient
    def gather(table: tf.Tensor) -> Any:
        rows = tf.shape(table)[0]
        return tf.gather(table, index), lambda dy: tf.math.unsorted_segment_sum(dy, index, rows)

    return gather(table)


def _gelu(x: tf.Tensor, cdf: tf.Tensor | None = None) -> tf.Tensor:
    return tf.cast(tf.cast(x, tf.float32) * (_normal_cdf(x) if cdf is None else cdf), x.dtype)


def _gelu_backward(dy: tf.Tensor, x: tf.Tensor, cdf: tf.Tensor | None = None) -> tf.Tensor:
    with tf.control_dependencies([dy]):  # Or this is worked out early, and held in memory.
        wide = tf.cast(x, tf.float32)
        density = tf.exp(tf.square(wide) * -0.5) * (2 * math.pi) ** -0.5
    return tf.cast(density * wide + (_normal_cdf(x) if cdf is None else cdf), dy.dtype) * dy


def _normal_cdf(x: tf.Tensor) -> tf.Tensor:
    return tf.math.erf(tf.cast(x, tf.float32) * 0.5**0.5) * 0.5 + 0.5


def _norm(
    x: tf.Tensor,
    gain: tf.Tensor,
    bias: tf.Tensor,
    epsilon: float,
    draw: Draw | None,
    residual: tf.Tensor | None = None,
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    total = dropped(tf.cast(x, tf.float32), draw)
    if residual is not None:
        total += residual
    centred = total - _row_means(total)
    scale = tf.math.rsqrt(_row_means(tf.square(centred)) + epsilon)
    normal = centred * scale
    return tf.nn.bias_add(normal * gain, bias), normal, scale


def _norm_backward(
    dy: tf.Tensor,
    gain: tf.Tensor,
    normal: tf.Tensor,
    scale: tf.Tensor,
    draw: Draw | None,
    dtype: tf.DType,
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    d_normal = dy * gain
    d_total = (d_normal - _row_means(d_normal) - normal * _row_means(d_normal * normal)) * scale
    return tf.cast(dropped(d_total, draw), dtype), d_total, dy * normal


def _row_means(x: tf.Tensor) -> tf.Tensor:
    return tf.reduce_mean(x, axis=1, keepdims=True)


def column_sums(x: tf.Tensor) -> tf.Tensor:
    return tf.raw_ops.BiasAddGrad(out_backprop=x)  # Twice as fast as reduce_sum.


@functools.cache
def _compiled(function: Callable[..., Any], xla: bool) -> Callable[..., Any]:
    """All layers share one compiled function, so XLA compiles once for each token count."""
    return tf.function(function, jit_compile=True, autograph=False) if xla else function
