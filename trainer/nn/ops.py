"""The encoder's arithmetic, with hand-written gradients.

Automatic differentiation would keep more tensors alive and make about twice the passes over
them. Tests check every gradient against PyTorch's.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from trainer.machine.quiet import tf
from trainer.nn.gradients import custom_gradient

# GELU's usual approximation by tanh is x * sigmoid(ax + bx³), with these a and b.
TANH_GELU = (8 / math.pi) ** 0.5, (8 / math.pi) ** 0.5 * 0.044715


class Mask(NamedTuple):
    """Dropout at one place in the model."""

    table: tf.Tensor  # [masks, width], already scaled
    index: tf.Tensor  # the row of the table for each token


def dense(
    x: tf.Tensor,
    weight: tf.Tensor,
    bias: tf.Tensor | None,
    dtype: tf.DType,
    on_cpu: bool,
    copy: tf.Tensor | None = None,
) -> tf.Tensor:
    """`x @ weight.T + bias`, computed and returned in `dtype`. `copy` is `weight` in that type."""

    @custom_gradient
    def matmul(x: tf.Tensor, weight: tf.Tensor, *biases: tf.Tensor) -> Any:
        low_x, low_weight = tf.cast(x, dtype), tf.cast(weight if copy is None else copy, dtype)

        def backward(dy: tf.Tensor) -> Any:
            d_weight = tf.cast(tf.matmul(dy, low_x, transpose_a=True), tf.float32)
            d_biases = [column_sums(dy, on_cpu) for _ in biases]
            # The weights' gradients come first: their exchange then overlaps the layers below.
            with tf.control_dependencies([d_weight, *d_biases]):
                return tf.cast(tf.matmul(dy, low_weight), x.dtype), d_weight, *d_biases

        y = tf.matmul(low_x, low_weight, transpose_b=True)
        return _biased(y, bias), backward

    return matmul(x, weight, *_given(bias))


def activation(x: tf.Tensor, name: str) -> tf.Tensor:
    if name == "relu":
        return tf.nn.relu(x)
    if name == "silu":
        return x * tf.sigmoid(x)
    is_exact, (linear, cubic) = name == "gelu", TANH_GELU

    @custom_gradient
    def gelu(x: tf.Tensor) -> Any:
        z = tf.cast(x, tf.float32)
        if is_exact:
            cdf = tf.math.erf(z * 0.5**0.5) * 0.5 + 0.5
        else:
            cdf = tf.sigmoid(z * (tf.square(z) * cubic + linear))

        def backward(dy: tf.Tensor) -> tf.Tensor:
            with tf.control_dependencies([dy]):  # Or this is computed early, and held in memory.
                wide = tf.cast(x, tf.float32)
                if is_exact:
                    density = tf.exp(tf.square(wide) * -0.5) * (2 * math.pi) ** -0.5
                else:
                    density = (1 - cdf) * cdf * (tf.square(wide) * (3 * cubic) + linear)
            return tf.cast(density * wide + cdf, dy.dtype) * dy

        return tf.cast(z * cdf, x.dtype), backward

    return gelu(x)


def layer_norm(
    x: tf.Tensor,
    gain: tf.Tensor,
    bias: tf.Tensor | None,
    epsilon: float,
    mask: Mask | None,
    residual: tf.Tensor | None,
    on_cpu: bool,
) -> tf.Tensor:
    """`LayerNorm(dropout(x) + residual)`, in fp32."""

    biases, added = _given(bias), _given(residual)

    @custom_gradient
    def block(x: tf.Tensor, gain: tf.Tensor, *_: tf.Tensor) -> Any:
        total = sum(added, dropout(tf.cast(x, tf.float32), mask))
        centred = total - _row_means(total)
        scale = tf.math.rsqrt(_row_means(tf.square(centred)) + epsilon)
        normal = centred * scale

        def backward(dy: tf.Tensor) -> Any:
            pull = dy * gain
            d_total = (pull - _row_means(pull) - normal * _row_means(pull * normal)) * scale
            dx = tf.cast(dropout(d_total, mask), x.dtype)
            d_gain = column_sums(dy * normal, on_cpu)
            return dx, d_gain, *(column_sums(dy, on_cpu) for _ in biases), *[d_total] * len(added)

        return _biased(normal * gain, bias), backward

    return block(x, gain, *biases, *added)


def dropout(x: tf.Tensor, mask: Mask | None) -> tf.Tensor:
    return x if mask is None else x * tf.cast(tf.gather(mask.table, mask.index), x.dtype)


def cross_entropy(logits: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """[rows] for integer labels. TensorFlow's own op refuses to run deterministically on a GPU."""

    @custom_gradient
    def losses(logits: tf.Tensor) -> Any:
        logs = tf.nn.log_softmax(logits)

        def backward(dy: tf.Tensor) -> tf.Tensor:
            return (tf.exp(logs) - tf.one_hot(labels, logits.shape[1])) * dy[:, None]

        return -tf.gather(logs, labels, batch_dims=1), backward

    return losses(logits)


def rearrange(x: tf.Tensor, index: tf.Tensor, inverse: tf.Tensor) -> tf.Tensor:
    """Gather rows, where `inverse` finds each row's one copy that has a gradient."""

    @custom_gradient
    def gather(x: tf.Tensor) -> Any:
        return tf.gather(x, index), lambda dy: tf.gather(tf.reshape(dy, [-1, x.shape[1]]), inverse)

    return gather(x)


def lookup(table: tf.Tensor, index: tf.Tensor) -> tf.Tensor:
    """Gather rows, with a dense gradient in which repeated rows are already summed."""

    @custom_gradient
    def gather(table: tf.Tensor) -> Any:
        rows = tf.shape(table)[0]
        return tf.gather(table, index), lambda dy: tf.math.unsorted_segment_sum(dy, index, rows)

    return gather(table)


def column_sums(x: tf.Tensor, on_cpu: bool) -> tf.Tensor:
    """In fp32.

    On a CPU, `BiasAddGrad` is twice as fast as a reduction. Its GPU kernel sums in half precision,
    and tunes itself for each new shape while the host waits.
    """
    if on_cpu:
        return tf.cast(tf.raw_ops.BiasAddGrad(out_backprop=x), tf.float32)
    return tf.reduce_sum(tf.cast(x, tf.float32), axis=0)


def _biased(x: tf.Tensor, bias: tf.Tensor | None) -> tf.Tensor:
    return x if bias is None else tf.nn.bias_add(x, tf.cast(bias, x.dtype))


def _given(x: tf.Tensor | None) -> list[tf.Tensor]:
    return [] if x is None else [x]


def _row_means(x: tf.Tensor) -> tf.Tensor:
    return tf.reduce_mean(x, axis=1, keepdims=True)
