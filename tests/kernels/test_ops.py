"""`make kernel-check` also runs this file under AddressSanitizer, on each instruction set."""

import ml_dtypes
import numpy as np
import pytest

from tests.kernels import cases
from tests.kernels.cases import normal
from trainer.kernels import library
from trainer.machine import hardware
from trainer.machine.quiet import tf
from trainer.nn import fused

both_types = pytest.mark.parametrize("dtype", [tf.float32, tf.bfloat16], ids=["fp32", "bf16"])
needs_bf16 = pytest.mark.skipif(
    not (library.IS_X86 and hardware.has_native_bf16()), reason="this processor has no bf16"
)


def assert_same(case, dtype, *arguments):
    """In bf16, outputs and the gradient that comes in are rounded to 8 bits."""
    tolerance = 2e-5 if dtype == tf.float32 else 1e-2
    for found, plain in zip(
        *(case(each, dtype, *arguments) for each in (True, False)), strict=True
    ):
        assert found.shape == plain.shape
        scale = max(1, np.abs(plain).max(initial=0))
        np.testing.assert_allclose(found, plain, rtol=0, atol=tolerance * scale, equal_nan=False)


@both_types
@pytest.mark.parametrize("sizes", [(0, 5, 1), (1, 3, 0), (65, 17, 1), (130, 64, 0)], ids=str)
def test_norm(dtype, sizes):
    assert_same(cases.norm, dtype, *sizes)


@both_types
@pytest.mark.parametrize("sizes", [(0, 5), (1, 1), (65, 17), (130, 64)], ids=str)
@pytest.mark.parametrize("name", ["gelu", "gelu_new"])
def test_gelu(dtype, sizes, name):
    assert_same(cases.gelu, dtype, *sizes, name)


@both_types
@pytest.mark.parametrize(
    "case",
    [
        ([], 2, 4, 99, True),
        ([1], 1, 1, 99, False),
        ([5, 0, 17, 1, 33], 3, 7, 99, True),
        ([32, 16, 67], 5, 64, 99, True),
        ([101, 3, 48], 2, 81, 9, True),
        ([70], 1, 16, 0, False),
    ],
    ids=str,
)
def test_attention(dtype, case):
    assert_same(cases.attention, dtype, *case)


@pytest.mark.parametrize("shape", [(0,), (1,), (3, 7), (70_001,)], ids=str)
def test_adam(shape):
    np.testing.assert_allclose(cases.adam(True, shape), cases.adam(False, shape), 1e-5, 1e-7)


def test_a_factor_of_zero_keeps_a_gradient_that_is_not_finite_out_of_the_update():
    broken = np.float32([np.nan, np.inf, 1])
    found, plain = (cases.adam(each, (3,), 0.0, broken) for each in (True, False))
    np.testing.assert_allclose(found, plain, 1e-5, equal_nan=False)


@both_types
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_value_that_is_not_finite_is_passed_on_so_that_the_step_is_skipped(dtype, bad):
    x, zeros = normal(0, 3, 6), np.zeros(6, np.float32)
    x[1, 2] = bad  # a key, for attention

    def build():
        given, bias = tf.cast(x, dtype), tf.constant(zeros)
        outputs = [
            fused.gelu(given, bias),
            fused.norm(given, bias, bias + 1, bias, 1e-5, None, None),
            fused.attention(given, bias, np.int64([3]), 1, None),
        ]
        return [tf.cast(each, tf.float32) for each in outputs]

    assert not any(np.isfinite(each).all() for each in cases.run(build))


@needs_bf16
@pytest.mark.parametrize("is_constant", [False, True])
@pytest.mark.parametrize("sizes", [(0, 5, 3), (1, 1, 1), (67, 33, 129)], ids=str)
def test_the_bf16_matmul(sizes, is_constant):
    rows, depth, columns = sizes

    def dense(is_fused, dtype):
        def plain(x, weight):
            x, weight = (tf.cast(tf.cast(each, tf.bfloat16), tf.float32) for each in (x, weight))
            return tf.matmul(x, weight, transpose_b=True)

        block = (lambda *given: fused.bf16_dense(*given, is_constant)) if is_fused else plain
        return cases.both_passes(block, [normal(0, rows, depth), normal(1, columns, depth)], dtype)

    assert_same(lambda is_fused, _: dense(is_fused, tf.float32), tf.bfloat16)


@needs_bf16
def test_a_constant_weight_is_laid_out_once_for_any_number_of_rows():
    first = normal(0, 70, 33).astype(ml_dtypes.bfloat16).astype(np.float32)
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        x, weight = (tf.compat.v1.placeholder(tf.float32, [n, 33]) for n in (None, 70))
        y = tf.cast(fused.bf16_dense(x, weight, is_constant=True), tf.float32)
        for rows, given in ((33, first), (1, 0 * first), (7, 0 * first)):
            found = session.run(y, {x: np.eye(rows, 33), weight: given})
            np.testing.assert_array_equal(found, first.T[:rows])


ROWS, BIAS, MASKS, PICKS = normal(0, 4, 6), normal(1, 6), normal(2, 2, 6), np.int64([0, 1, 0, 1])
NORM = {"x": ROWS, "bias": BIAS, "residual": ROWS, "gain": BIAS, "masks": MASKS, "picks": PICKS}
ATTENTION = {"qkv": ROWS, "bias": BIAS, "lengths": np.int64([1, 3]), "masks": MASKS}
ATTENTION |= {"picks": PICKS[None], "heads": 1, "reach": 9}
VALID = {
    "trainer_norm": NORM | {"shift": BIAS, "epsilon": 1e-5},
    "trainer_norm_grad": NORM | {"dy": ROWS, "epsilon": 1e-5},
    "trainer_gelu": {"x": ROWS, "bias": BIAS},
    "trainer_gelu_grad": {"x": ROWS, "bias": BIAS, "dy": ROWS},
    "trainer_attention": ATTENTION,
    "trainer_attention_grad": ATTENTION | {"dy": ROWS[:, :2]},
}


def call(op, **changed):
    return cases.run(lambda: getattr(fused.kernels(), op)(**VALID[op] | changed))


@pytest.mark.parametrize("op", VALID)
def test_every_input_has_its_shape_checked(op):
    call(op)
    for name, value in VALID[op].items():
        for wrong in (value[None], value[..., :1]) if isinstance(value, np.ndarray) else ():
            with pytest.raises(tf.errors.InvalidArgumentError):
                call(op, **{name: wrong})


@pytest.mark.parametrize(
    ("op", "changed", "message"),
    [
        ("trainer_norm", {"picks": PICKS + 1}, "a pick is not a row"),
        ("trainer_norm_grad", {"picks": PICKS - 1}, "a pick is not a row"),
        ("trainer_attention", {"picks": PICKS[None] + 1}, "a pick is not a row"),
        ("trainer_attention", {"lengths": np.int64([5, -1])}, "a length is out of range"),
        ("trainer_attention_grad", {"lengths": np.int64([2, 3])}, "do not add up"),
        ("trainer_attention", {"heads": 3, "picks": PICKS[:0]}, "whole heads"),
    ],
)
def test_indices_are_checked(op, changed, message):
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        call(op, **changed)


def test_the_update_refuses_a_gradient_of_another_shape():
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"weight has shape \[3\], not \[4\]"):
        cases.adam(True, (3,), gradient=normal(0, 4))


@needs_bf16
def test_the_matmul_refuses_sizes_that_do_not_fit():
    with pytest.raises(tf.errors.InvalidArgumentError, match="inner size"):
        cases.run(lambda: fused.kernels().trainer_matmul(ROWS, ROWS, tf.float32))
