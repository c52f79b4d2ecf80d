"""Each translation against TensorFlow's own result, and int8's arithmetic against NumPy's."""

import numpy as np
import pytest

from trainer.errors import UsageError
from trainer.inference.onnx import runtime
from trainer.inference.onnx.translate import translatable_graph, translate
from trainer.machine.quiet import tf
from trainer.nn.parameters import Parameters
from trainer.nn.weight import Group, Weight

X = np.random.default_rng(0).standard_normal((5, 4, 6), np.float32)
N = np.int32([2, -7, 0, 3, 2])
CASES = {
    "slices": lambda x, n: x[1:, -1, ::2] + x[:-1, n[0], n[3] :],
    "new axes": lambda x, n: x[None, ..., None, 1] + x[None, :, :, n[2], None],
    "backwards": lambda x, n: x[::-1] + tf.reverse(x, [2]) + x[:, 2:0:-2],
    "floors": lambda x, n: tf.stack([n // 2, n % 3, n // -4, n % -4]),
    "segments": lambda x, n: tf.math.unsorted_segment_sum(x, abs(n), 9),
    "empty segments": lambda x, n: tf.math.unsorted_segment_max(x, abs(n), 9),
    "stable order": lambda x, n: tf.math.top_k(n, tf.size(n)).indices,
    "truth": lambda x, n: tf.stack([tf.reduce_any(x > 1, 1), tf.reduce_all(x <= 1, 1)], -1),
    "reductions": lambda x, n: (
        tf.reduce_min(x, [0, 2]) + tf.reduce_mean(x) + tf.reduce_sum(x, [])[0, :, 0]
    ),
    "running sums": lambda x, n: tf.cumsum(x, 1, exclusive=True) * tf.cumsum(x, 2, reverse=True),
    "batch gather": lambda x, n: tf.gather(x, abs(n) % 4, batch_dims=1),
    "one hot": lambda x, n: tf.one_hot(n, 3),
    "halves": lambda x, n: tf.tile(tf.subtract(*tf.split(x, 2, 2)), [1, 2, 1]),
    "gelu by tanh": lambda x, n: tf.nn.gelu(x, approximate=True),
    "transposed": lambda x, n: tf.matmul(x, x, adjoint_a=True)[0] @ tf.transpose(x[1]),
    "unit length": lambda x, n: tf.math.l2_normalize(x, 2),
    "choice": lambda x, n: tf.where(tf.not_equal(n, 2)[:, None, None], tf.sin(x), tf.cos(x)),
}


def in_onnx(compute, given, weights=None, **options):
    with translatable_graph() as graph:
        inputs = {
            name: tf.compat.v1.placeholder(array.dtype, [None, *array.shape[1:]], name)
            for name, array in given.items()
        }
        parameters = Parameters()
        output = compute(*inputs.values(), *[parameters] * bool(weights))
    model = translate(inputs, {"y": output}, parameters, weights, **options)
    (found,) = runtime.session(model.SerializeToString(), 1).run(None, given)
    return found, model, graph, output


@pytest.mark.parametrize("name", CASES)
def test_a_translation_equals_tensorflow(name):
    found, _, graph, output = in_onnx(CASES[name], {"x": X, "n": N})
    with tf.compat.v1.Session(graph=graph) as session:
        expected = session.run(output, {"x:0": X, "n:0": N})
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5, strict=True)


@pytest.mark.parametrize(
    ("compute", "op"),
    [(tf.math.lgamma, "Lgamma"), (lambda x: tf.one_hot(tf.shape(x), 9, axis=0), "OneHot")],
)
def test_an_op_without_a_translation_is_named(compute, op):
    with pytest.raises(UsageError, match=f"cannot run in ONNX.*{op}"):
        in_onnx(compute, {"x": X})


def test_int8_rounds_each_token_and_each_output_on_its_own_scale():
    """Sizes differ by orders of magnitude, and the last rows would saturate 16-bit sums."""
    random = np.random.default_rng(0)
    x, w = (random.standard_normal((n, 64)) * np.logspace(-3, 3, n)[:, None] for n in (9, 5))
    x, w = (np.float32([*each, np.zeros(64), np.ones(64)]) for each in (x, w))
    weight = Weight("w", w.shape, Group.ENCODER)

    def dense(x, parameters):
        return tf.matmul(x, parameters.get(weight), transpose_b=True)

    found, model, *_ = in_onnx(dense, {"x": x}, {"w": w}, int8=True)
    sizes = np.linalg.norm(x, axis=1)[:, None] * np.linalg.norm(w, axis=1)
    errors = np.abs(found - x @ w.T)
    assert (errors <= 0.01 * sizes).all()
    assert (errors > 1e-4 * sizes).any()
    alone = [in_onnx(dense, {"x": row[None]}, {"w": w}, int8=True)[0][0] for row in x[:2]]
    np.testing.assert_array_equal(alone, found[:2])
    (stored,) = (each for each in model.graph.initializer if list(each.dims) == [64, len(w)])
    assert 2 * 255 * int(np.abs(np.frombuffer(stored.raw_data, np.int8)).max()) < 2**15
