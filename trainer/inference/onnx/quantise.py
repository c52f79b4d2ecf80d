"""A dense layer's matmul in 8-bit integers.

Each output has its own scale for the weights, and each token its own for the activations (Yao et
al. 2022, "ZeroQuant"). With the usual one scale for a whole batch, a row's result would depend on
the rows beside it.
"""

from __future__ import annotations

import numpy as np

from trainer.inference.onnx.builder import Builder, Value
from trainer.inference.onnx.rules import Op

# Processors without VNNI add pairs of products in 16 bits, and 2 * 255 * 64 is the most that fits.
WEIGHT_LEVELS = 64
_ZERO, _LEVELS = np.uint8(128), np.float32(127)  # of activations
_LEAST = np.float32(1e-20)  # keeps the scale of all zeros above zero


def matmul(g: Builder, op: Op, x: Value, weight: np.ndarray) -> Value:
    """[tokens, inputs] times a constant weight."""
    weight = g.derived(np.matrix_transpose, weight) if op.get_attr("transpose_b") else weight
    levels, weight_scales = g.derived(_in_levels, weight)
    highest, lowest = (g.node(kind, x, [1], keepdims=0) for kind in ("ReduceMax", "ReduceMin"))
    scales = g.Div(g.Max(highest, g.Neg(lowest), _LEAST), _LEVELS)
    rounded = g.QuantizeLinear(x, scales, g.Expand(_ZERO, g.Shape(scales)), axis=0)
    product = g.cast(g.MatMulInteger(rounded, levels, _ZERO), np.float32)
    return g.Mul(g.Mul(product, weight_scales), g.Unsqueeze(scales, [1]))


def _in_levels(weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    scales = np.maximum(np.abs(weight).max(axis=0), _LEAST) / np.float32(WEIGHT_LEVELS)
    with np.errstate(invalid="ignore"):  # A NaN lives on in its scale, and is reported later.
        return np.rint(weight / scales).astype(np.int8), scales
