"""From a TensorFlow graph and its weights to an ONNX model."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx

from trainer.errors import UsageError
from trainer.inference.onnx import quantise
from trainer.inference.onnx.builder import Builder, Value, typed
from trainer.inference.onnx.fusions import Step, fused
from trainer.inference.onnx.rules import RULES, Inexpressible, Op
from trainer.machine.quiet import tf
from trainer.models.weights import Weights
from trainer.nn.parameters import Parameters
from trainer.nn.weight import Group


@contextmanager
def translatable_graph() -> Iterator[tf.Graph]:
    """A new default graph in which a loop is one op, even in a process that has trained."""
    v1 = tf.compat.v1
    before = v1.control_flow_v2_enabled()
    v1.enable_control_flow_v2()
    try:
        with tf.Graph().as_default() as graph:
            yield graph
    finally:
        if not before:
            v1.disable_control_flow_v2()


def translate(
    inputs: Mapping[str, tf.Tensor],
    outputs: Mapping[str, tf.Tensor],
    parameters: Parameters,
    weights: Weights,
    *,
    int8: bool = False,
    axes: Sequence[str] = (),
) -> onnx.ModelProto:
    """With `int8`, the encoder's dense layers are quantised. `axes` names the first free sizes."""
    g = Builder()
    values: dict[str, Value] = {tensor.name: name for name, tensor in inputs.items()}
    values |= {each.value.name: each.join(weights) for each in parameters}
    encoder = (p for p in parameters if p.weights[0].group is Group.ENCODER)
    quantised = {p.value.name for p in encoder if int8 and p.weights[0].fits_int8}
    try:
        found = _translated(g, list(outputs.values()), values, quantised)
    except Inexpressible as error:
        (op,) = error.args
        raise UsageError(
            f"this model cannot run in ONNX: its graph uses TensorFlow's {op.type} (at {op.name}) "
            "in a way that has no translation. Use another --format, or another --precision."
        ) from None

    def described(name: str, tensor: tf.Tensor) -> onnx.ValueInfoProto:
        shape = None
        if tensor.shape.rank is not None:
            free = dict(enumerate(axes))
            shape = [free.get(at) if n is None else n for at, n in enumerate(tensor.shape)]
        return typed(name, tensor.dtype.as_numpy_dtype, shape)

    served = zip(map(g.name, found), outputs.items(), strict=True)
    return g.model(
        [described(*each) for each in inputs.items()], {x: described(*y) for x, y in served}
    )


def _translated(
    g: Builder, wanted: list[tf.Tensor], values: dict[str, Value], quantised: set[str]
) -> list[Value]:
    """The values of `wanted`. Only the ops after the known `values`, by name, are translated."""
    steps: dict[Op, Step] = {}
    waiting = list(wanted)
    while waiting:
        tensor = waiting.pop()
        if tensor.name not in values and tensor.op not in steps:
            steps[tensor.op] = _step(tensor.op, quantised)
            waiting += steps[tensor.op].inputs
    for op in wanted[0].graph.get_operations():  # in the order of creation, so inputs come first
        if op in steps:
            g.scope, (rule, inputs) = op.name, steps[op]
            made = rule(g, op, *(values[tensor.name] for tensor in inputs))
            for tensor, value in zip(
                op.outputs, made if isinstance(made, list) else [made], strict=False
            ):
                values[tensor.name] = value
    return [values[tensor.name] for tensor in wanted]


def _step(op: Op, quantised: set[str]) -> Step:
    if op.type == "IdentityN":  # A custom gradient's mark: the result, and then the arguments.
        return Step(RULES["Identity"], op.inputs[:1])
    if op.type in ("While", "StatelessWhile"):
        return Step(_loop, op.inputs)
    if op.type == "MatMul" and op.inputs[1].name in quantised and not op.get_attr("transpose_a"):
        return Step(quantise.matmul, op.inputs)
    if op.type not in RULES:
        raise Inexpressible(op)
    return fused(op) or Step(RULES[op.type], op.inputs)


def _loop(g: Builder, op: Op, *starts: Value) -> list[Value]:
    """TensorFlow passes all that the body reads from step to step; ONNX, only what changes."""
    test, body = op._cond_graph, op._body_graph

    def call(g: Builder, function: Any, given: Sequence[Value]) -> list[Value]:
        values = {x.name: value for x, value in zip(function.inputs, given, strict=True)}
        return _translated(g, list(function.outputs), values, set())

    def untyped(values: Sequence[Value]) -> list[onnx.ValueInfoProto]:
        return [onnx.ValueInfoProto(name=values[at]) for at in changing]

    changing = [at for at, x in enumerate(body.inputs) if _source(body.outputs[at]) is not x]
    inner = Builder(g)
    before = [g.new_name() if at in changing else x for at, x in enumerate(starts)]
    after = call(inner, body, before)
    goes_on = inner.Identity(*call(inner, test, after))
    graph = inner.graph(
        [typed(g.new_name(), np.int64, []), typed(g.new_name(), bool, []), *untyped(before)],
        [typed(goes_on, bool, []), *untyped(after)],
    )
    first = [*call(g, test, starts), *(starts[at] for at in changing)]
    last = dict(zip(changing, g.Loop(None, *first, body=graph, outputs=len(changing)), strict=True))
    return [last.get(at, x) for at, x in enumerate(starts)]


def _source(tensor: tf.Tensor) -> tf.Tensor:
    return _source(tensor.op.inputs[0]) if tensor.op.type == "Identity" else tensor
