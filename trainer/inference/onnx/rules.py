"""For each TensorFlow op, its equal in ONNX.

A rule gets the builder, the op and the values of the op's inputs. It returns the value of the
output, or a list for several. An argument that ONNX takes as an attribute must be a constant.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from trainer.inference.onnx.builder import Builder, Value
from trainer.machine.quiet import tf

Op: TypeAlias = tf.Operation
Rule = Callable[..., Any]
_END = np.iinfo(np.int64).max
_SAME = """Abs Cos Equal Erf Exp Greater Less Log LogSoftmax Mul Neg Pow Range Reciprocal Relu
    Sigmoid Sin Softmax Softplus Sqrt Sub Tanh"""
_RENAMED = {name: name for name in _SAME.split()} | {
    "AddN": "Sum",
    "AddV2": "Add",
    "BiasAdd": "Add",
    "GreaterEqual": "GreaterOrEqual",
    "LessEqual": "LessOrEqual",
    "LogicalAnd": "And",
    "LogicalNot": "Not",
    "LogicalOr": "Or",
    "Maximum": "Max",
    "Minimum": "Min",
    "RealDiv": "Div",
    "SelectV2": "Where",
}


class Inexpressible(Exception):
    """Holds the op that has no translation."""


def _dtype(op: Op) -> Any:
    return op.outputs[0].dtype.as_numpy_dtype


def _constant(op: Op, at: int) -> Any:
    value = tf.get_static_value(op.inputs[at])
    if value is None:
        raise Inexpressible(op)
    return value.tolist()


def _filled(g: Builder, shape: Value, value: Any, dtype: Any) -> Value:
    return g.Expand(np.array(value, dtype), shape)


def _renamed(kind: str, g: Builder, op: Op, *inputs: Value) -> Value:
    return g.node(kind, *inputs)


def _reduce(kind: str, g: Builder, op: Op, x: Value, axes: Value) -> Value:
    is_bool, axes = op.inputs[0].dtype == tf.bool, np.ravel(_constant(op, 1)).astype(np.int64)
    x = g.long(x) if is_bool else x
    y = g.node(kind, x, axes, keepdims=op.get_attr("keep_dims"), noop_with_empty_axes=1)
    return g.Greater(y, 0) if is_bool else y


def _matmul(flags: tuple[str, str], g: Builder, op: Op, *sides: Value) -> Value:
    def oriented(x: Value, tensor: tf.Tensor, flag: str) -> Value:
        if not op.get_attr(flag):
            return x
        if isinstance(x, np.ndarray):  # A runtime packs a weight only if it is a plain constant.
            return g.derived(np.matrix_transpose, x)
        rank = 2 if op.type == "MatMul" else tensor.shape.rank
        return g.Transpose(x, perm=[*range(rank - 2), rank - 1, rank - 2])

    return g.MatMul(*map(oriented, sides, op.inputs, flags))


def _strided_slice(g: Builder, op: Op, x: Value, *bounds: Value) -> Value:
    """One entry of `x[a, b:c, None, ...]` at a time."""
    strides, axis = _constant(op, 3), 0

    def has(mask: str, at: int) -> bool:
        return bool(op.get_attr(f"{mask}_mask") >> at & 1)

    def bound(which: int, at: Any) -> Value:
        x = g.long(bounds[which])
        return x[at] if isinstance(x, np.ndarray) else g.Gather(x, at)

    for at, stride in enumerate(strides):
        if has("shrink_axis", at):
            x = g.Gather(x, bound(0, at), axis=axis)
            continue
        if has("ellipsis", at):
            later = sum(not has("shrink_axis", each) for each in range(at + 1, len(strides)))
            axis = op.outputs[0].shape.rank - later
            continue
        if has("new_axis", at):
            x = g.Unsqueeze(x, [axis])
        elif not (has("begin", at) and has("end", at) and stride == 1):
            first, last = (0, _END) if stride > 0 else (-1, -_END)
            begin = [first] if has("begin", at) else bound(0, [at])
            end = [last] if has("end", at) else bound(1, [at])
            x = g.Slice(x, begin, end, [axis], [stride])
        axis += 1
    return x


def _gather(g: Builder, op: Op, x: Value, index: Value, _: Value) -> Value:
    axis, batch_dims = _constant(op, 2), op.get_attr("batch_dims")
    if not batch_dims:
        return g.Gather(x, index, axis=axis)
    if axis != batch_dims:
        raise Inexpressible(op)
    return g.GatherND(x, g.Unsqueeze(g.long(index), [-1]), batch_dims=batch_dims)


def _by_segment(reduction: str, g: Builder, op: Op, x: Value, ids: Value, count: Value) -> Value:
    """Not by ScatterND, whose threads in ONNX Runtime race where an index repeats."""
    rank = op.inputs[0].shape.rank
    if op.inputs[1].shape.rank != 1:
        raise Inexpressible(op)
    shape = g.Concat(g.vector(count), g.Shape(x, start=1), axis=0)
    start = _filled(g, shape, 0 if reduction == "add" else op.outputs[0].dtype.min, _dtype(op))
    index = g.Expand(g.Reshape(g.long(ids), [-1] + [1] * (rank - 1)), g.Shape(x))
    return g.ScatterElements(start, index, x, reduction=reduction)


def _scatter(g: Builder, op: Op, index: Value, x: Value, shape: Value) -> Value:
    return g.ScatterND(_filled(g, g.long(shape), 0, _dtype(op)), g.long(index), x, reduction="add")


def _unpack(g: Builder, op: Op, x: Value) -> list[Value]:
    return [g.Gather(x, at, axis=op.get_attr("axis")) for at in range(len(op.outputs))]


def _pack(g: Builder, op: Op, *parts: Value) -> Value:
    axis = op.get_attr("axis")
    return g.Concat(*(g.Unsqueeze(part, [axis]) for part in parts), axis=axis)


def _split(g: Builder, op: Op, _: Value, x: Value) -> list[Value]:
    count = len(op.outputs)
    return g.Split(x, axis=_constant(op, 0), num_outputs=count, outputs=count)


def _top_k(g: Builder, op: Op, x: Value, k: Value) -> list[Value]:
    values, places = g.TopK(x, g.vector(k), outputs=2)
    return [values, g.cast(places, op.outputs[1].dtype.as_numpy_dtype)]


def _one_hot(g: Builder, op: Op, index: Value, depth: Value, on: Value, off: Value) -> Value:
    if op.get_attr("axis") != -1:
        raise Inexpressible(op)
    return g.Where(g.Equal(g.Unsqueeze(g.long(index), [-1]), g.Range(0, g.long(depth), 1)), on, off)


def _lstm(g: Builder, op: Op, _: Value, x: Value, cell: Value, h: Value, *weights: Value) -> Any:
    """BlockLSTM's gates are input, cell, forget, output; ONNX's are input, output, forget, cell."""
    if op.get_attr("use_peephole") or op.get_attr("forget_bias") or op.get_attr("cell_clip") > 0:
        raise Inexpressible(op)
    rows, units = op.inputs[4].shape[0], op.inputs[4].shape[1] // 4
    order = np.arange(4 * units).reshape(4, units)[[0, 3, 2, 1]].ravel()
    weight = g.Unsqueeze(g.Transpose(g.Gather(weights[0], order, axis=1)), [0])
    on_x, on_h = g.Split(weight, [rows - units, units], axis=2, outputs=2)
    bias = g.Unsqueeze(g.Pad(g.Gather(weights[-1], order), [0, 4 * units]), [0])
    count = g.Shape(x, start=1, end=2)
    filler = g.Mul(g.long(g.Equal(count, 0)), [0, 1])  # ONNX Runtime aborts on no sequences.
    starts = [g.Unsqueeze(each, [0]) for each in (h, cell)]
    x, *starts = (g.Pad(each, filler, None, [1]) for each in (x, *starts))
    states = g.LSTM(x, on_x, on_h, bias, None, *starts, hidden_size=units)
    return [
        *[None] * 6,
        g.Slice(g.Squeeze(states, [1]), [0], count, [1]),
    ]  # The rest are for the gradient.


def _reserve(g: Builder, op: Op, _: Value, count: Value) -> Value:
    """A list of empty tensors, with one to spare: ONNX cannot join a list of none."""
    shape, dtype = _constant(op, 0), op.get_attr("element_dtype").as_numpy_dtype
    if not isinstance(shape, list) or shape[:1] != [-1] or -1 in shape[1:]:
        raise Inexpressible(op)
    sizes = _filled(g, g.Add(g.vector(count), 1), 0, np.int64)
    return g.SplitToSequence(np.zeros([0, *shape[1:]], dtype), sizes)


RULES: dict[str, Rule] = {
    **{name: functools.partial(_renamed, kind) for name, kind in _RENAMED.items()},
    **dict.fromkeys(("EnsureShape", "Identity", "StopGradient"), lambda g, op, x: x),
    "Const": lambda g, op: tf.make_ndarray(op.get_attr("value")),
    "Cast": lambda g, op, x: g.cast(x, _dtype(op)),
    # Arithmetic
    "FloorDiv": lambda g, op, x, y: g.Div(g.Sub(x, g.Mod(x, y)), y),
    "FloorMod": lambda g, op, x, y: g.Mod(x, y),
    "NotEqual": lambda g, op, x, y: g.Not(g.Equal(x, y)),
    "Rsqrt": lambda g, op, x: g.Reciprocal(g.Sqrt(x)),
    "Square": lambda g, op, x: g.Mul(x, x),
    "MatMul": functools.partial(_matmul, ("transpose_a", "transpose_b")),
    "BatchMatMulV2": functools.partial(_matmul, ("adj_x", "adj_y")),
    "Einsum": lambda g, op, *xs: g.Einsum(*xs, equation=op.get_attr("equation")),
    "BlockLSTM": _lstm,
    # Along an axis
    "All": functools.partial(_reduce, "ReduceMin"),
    "Any": functools.partial(_reduce, "ReduceMax"),
    "Max": functools.partial(_reduce, "ReduceMax"),
    "Mean": functools.partial(_reduce, "ReduceMean"),
    "Min": functools.partial(_reduce, "ReduceMin"),
    "Sum": functools.partial(_reduce, "ReduceSum"),
    "ArgMax": lambda g, op, x, _: g.cast(
        g.ArgMax(x, axis=_constant(op, 1), keepdims=0), _dtype(op)
    ),
    "Cumsum": lambda g, op, x, axis: g.CumSum(
        x, axis, exclusive=op.get_attr("exclusive"), reverse=op.get_attr("reverse")
    ),
    "TopKV2": _top_k,
    "UnsortedSegmentMax": functools.partial(_by_segment, "max"),
    "UnsortedSegmentSum": functools.partial(_by_segment, "add"),
    # Shapes
    "Shape": lambda g, op, x: g.cast(g.Shape(x), _dtype(op)),
    "Size": lambda g, op, x: g.cast(g.Size(x), _dtype(op)),
    "Reshape": lambda g, op, x, shape: g.Reshape(x, g.long(shape), allowzero=1),
    "ExpandDims": lambda g, op, x, _: g.Unsqueeze(x, [_constant(op, 1)]),
    "Squeeze": lambda g, op, x: g.Squeeze(x, op.get_attr("squeeze_dims") or None),
    "Transpose": lambda g, op, x, _: g.Transpose(x, perm=_constant(op, 1)),
    "BroadcastTo": lambda g, op, x, shape: g.Expand(x, g.long(shape)),
    "Tile": lambda g, op, x, times: g.Tile(x, g.long(times)),
    "Fill": lambda g, op, shape, x: g.Expand(x, g.long(shape)),
    "OnesLike": lambda g, op, x: _filled(g, g.Shape(x), 1, _dtype(op)),
    "ZerosLike": lambda g, op, x: _filled(g, g.Shape(x), 0, _dtype(op)),
    # Cutting, joining and indexing
    "ConcatV2": lambda g, op, *xs: g.Concat(*xs[:-1], axis=_constant(op, -1)),
    "Pack": _pack,
    "Unpack": _unpack,
    "Split": _split,
    "Pad": lambda g, op, x, pads: g.Pad(x, g.Reshape(g.Transpose(g.long(pads)), [-1])),
    "ReverseV2": lambda g, op, x, axis: g.Slice(x, [-1], [-_END], g.long(axis), [-1]),
    "StridedSlice": _strided_slice,
    "GatherV2": _gather,
    "GatherNd": lambda g, op, x, index: g.GatherND(x, g.long(index)),
    "ScatterNd": _scatter,
    "OneHot": _one_hot,
    "Where": lambda g, op, x: g.Transpose(g.NonZero(x)),
    # The lists of a loop, as `nn/crf/scan.py` uses them
    "TensorListReserve": _reserve,
    "TensorListSplit": lambda g, op, x, _, sizes: g.SplitToSequence(x, g.Pad(sizes, [0, 1])),
    "TensorListGetItem": lambda g, op, items, at, _: g.SequenceAt(items, at),
    "TensorListSetItem": lambda g, op, items, at, x: g.SequenceInsert(
        g.SequenceErase(items, at), x, at
    ),
    "TensorListConcat": lambda g, op, items: [g.ConcatFromSequence(items, axis=0), None],
}
