"""Groups of TensorFlow ops for which ONNX has a single, faster one.

A group that is written in another way is still translated correctly, op by op.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from trainer.inference.onnx.builder import Builder, Value
from trainer.inference.onnx.rules import Op, Rule
from trainer.machine.quiet import tf
from trainer.nn.ops import TANH_GELU

# A pattern is (an op's type, *the patterns of its inputs), a name for any tensor, or a constant.
_CENTRED = ("Sub", "x", ("Mean", "x", 1))
_SCALE = ("Rsqrt", ("AddV2", ("Mean", ("Square", _CENTRED), 1), "epsilon"))
_NORM = ("Mul", ("Mul", _CENTRED, _SCALE), "gain")
_GELU = ("Mul", "x", ("AddV2", ("Mul", ("Erf", ("Mul", "x", 0.5**0.5)), 0.5), 0.5))
_CUBIC = ("Mul", "x", ("AddV2", ("Mul", ("Square", "x"), TANH_GELU[1]), TANH_GELU[0]))
_TANH_GELU = ("Mul", "x", ("Sigmoid", _CUBIC))


class Step(NamedTuple):
    """A rule, and the tensors whose values it takes."""

    rule: Rule
    inputs: Sequence[tf.Tensor]


def fused(op: Op) -> Step | None:
    """For the last op of a group."""
    norms = (("BiasAdd", _NORM, "bias"), _norm), (_NORM, _norm)
    for pattern, rule in (*norms, (_GELU, _gelu), (_TANH_GELU, _tanh_gelu)):
        named: dict[str, tf.Tensor] = {}
        if op.outputs and _matches(op.outputs[0], pattern, named):
            return Step(rule, list(named.values()))
    return None


def _matches(tensor: tf.Tensor, pattern: Any, named: dict[str, tf.Tensor]) -> bool:
    op = tensor.op
    if isinstance(pattern, str):
        return named.setdefault(pattern, tensor) is tensor
    if not isinstance(pattern, tuple):
        return op.type == "Const" and np.array_equal(
            tf.get_static_value(tensor), np.float32(pattern)
        )
    if op.type != pattern[0] or (op.type == "Mean" and op.inputs[0].shape.rank not in (2, None)):
        return False
    return all(_matches(x, part, named) for x, part in zip(op.inputs, pattern[1:], strict=True))


def _norm(g: Builder, op: Op, x: Value, epsilon: Value, *affine: Value) -> Value:
    return g.LayerNormalization(x, *affine, epsilon=float(epsilon))


def _gelu(g: Builder, op: Op, x: Value) -> Value:
    return g.Gelu(x)


def _tanh_gelu(g: Builder, op: Op, x: Value) -> Value:
    return g.Gelu(x, approximate="tanh")
