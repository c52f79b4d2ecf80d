"""Each fused kernel beside the plain ops that it replaces, forward and backward.

As a program, it saves what one library computes: cases.py LIBRARY OUTPUT.npz
"""

import sys

import numpy as np

from trainer.kernels import library
from trainer.machine.quiet import tf
from trainer.nn import fused, ops

EPSILON = 1e-5


def run(build):
    """The values of what `build` returns, in a graph of its own."""
    config = tf.compat.v1.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.optimizer_options.opt_level = tf.compat.v1.OptimizerOptions.L0
    with tf.Graph().as_default(), tf.compat.v1.Session(config=config) as session:
        fetches = build()
        session.run(tf.compat.v1.global_variables_initializer())
        return session.run(fetches)


def normal(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def dropout_mask(width, *picks):
    table = (normal(7, 11, width) > -0.7) * np.float32(1.25)
    return ops.Mask(table, np.random.default_rng(8).integers(0, 11, picks))


def both_passes(block, arrays, dtype):
    """The output and all gradients. The first of the `arrays` is given in `dtype`."""

    def build():
        given = list(map(tf.constant, arrays))
        y = tf.cast(block(tf.cast(given[0], dtype), *given[1:]), tf.float32)
        pull = tf.sin(tf.reshape(tf.range(tf.size(y), dtype=tf.float32), tf.shape(y)))
        return [y, *map(tf.convert_to_tensor, tf.gradients(y, given, pull))]

    return run(build)


def norm(is_fused, dtype, rows, width, extras):
    mask = dropout_mask(width, rows) if extras else None

    def block(x, bias, gain, shift, residual=None):
        if is_fused:
            return fused.norm(x, bias, gain, shift, EPSILON, mask, residual)
        x = tf.cast(x, tf.float32) + bias
        return ops.layer_norm(x, gain, shift, EPSILON, mask, residual, on_cpu=False)

    arrays = [3 + normal(0, rows, width), *normal(1, 3, width), *normal(2, extras, rows, width)]
    return both_passes(block, arrays, dtype)


def gelu(is_fused, dtype, rows, width, name="gelu"):
    def block(x, bias):
        if is_fused:
            return fused.gelu(x, bias, name)
        return tf.nn.gelu(tf.cast(x, tf.float32) + bias, approximate=name != "gelu")

    arrays = [4 * normal(0, rows, width), normal(1, width)]
    return both_passes(block, arrays, dtype)


def attention(is_fused, dtype, lengths, heads, size, reach, dropped):
    """The reference is one masked matrix over all tokens. The encoder's tests use the plain one."""
    lengths, tokens = np.array(lengths, np.int64), sum(lengths)
    mask = dropout_mask(max(lengths, default=1), heads, tokens) if dropped else None
    owners = np.repeat(np.arange(len(lengths)), lengths)
    positions = np.arange(tokens) - (np.cumsum(lengths) - lengths)[owners]
    seen = (owners == owners[:, None]) & (abs(positions - positions[:, None]) <= reach)

    def block(qkv, bias):
        if is_fused:
            return fused.attention(qkv, bias, lengths, heads, mask, reach)
        parts = tf.reshape(tf.cast(qkv, tf.float32) + bias, [tokens, 3, heads, size])
        q, k, v = tf.unstack(tf.transpose(parts, [1, 2, 0, 3]))
        weights = tf.nn.softmax(tf.where(seen, tf.matmul(q, k, transpose_b=True) / size**0.5, -1e9))
        weights *= mask.table[mask.index][:, :, positions] if mask else 1
        return tf.reshape(tf.transpose(weights @ v, [1, 0, 2]), [tokens, heads * size])

    arrays = [normal(0, tokens, 3 * heads * size), normal(1, 3 * heads * size)]
    return both_passes(block, arrays, dtype)


def adam(is_fused, shape, factor=0.37, gradient=None):
    """The weights and both moments after an update."""
    gradient = normal(0, *shape) if gradient is None else gradient
    starts = normal(1, *shape), normal(2, *shape), normal(3, *shape) ** 2
    rate, kept, betas, epsilon = 0.01, 0.999, (0.9, 0.999), 1e-6

    def build():
        state = [tf.compat.v1.Variable(start, use_resource=True) for start in starts]
        handles = [each.handle for each in state]
        if is_fused:
            scalars = factor, rate, kept, *betas, epsilon
            update = fused.kernels().trainer_adam(*handles, gradient, *scalars)
        else:
            with tf.control_dependencies([state[0].assign(state[0] * kept)]):
                update = tf.raw_ops.ResourceApplyAdam(
                    **dict(zip(("var", "m", "v"), handles, strict=True)),
                    **dict(zip(("beta1", "beta2"), betas, strict=True)),
                    beta1_power=0.0,
                    beta2_power=0.0,
                    lr=rate,
                    epsilon=epsilon,
                    grad=tf.math.multiply_no_nan(gradient, factor),
                )
        with tf.control_dependencies([update]):
            return [each.read_value() for each in state]

    return run(build)


def one_of_each():
    """Large enough to be cut into several tasks."""
    results = {"adam": adam(True, (301, 333))}
    for dtype in (tf.float32, tf.bfloat16):
        results |= {
            f"norm {dtype.name}": norm(True, dtype, 333, 77, 1),
            f"gelu {dtype.name}": gelu(True, dtype, 333, 77),
            f"tanh gelu {dtype.name}": gelu(True, dtype, 333, 77, "gelu_new"),
            f"attention {dtype.name}": attention(True, dtype, [70, 1, 33], 5, 70, 40, True),
        }
    return {f"{name} {n}": x for name, arrays in results.items() for n, x in enumerate(arrays)}


if __name__ == "__main__":
    library.best = lambda: sys.argv[1]
    np.savez(sys.argv[2], **one_of_each())
