"""One stage of the model, recorded in a graph of its own and cut into programs.

The stage is built from the same blocks as in the plain graph. Its placeholders are the arguments
of its programs, so two layers that differ only in their weights record the same graph.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

import numpy as np

from trainer.machine.quiet import tf
from trainer.nn.compiled.program import Program
from trainer.nn.gradients import KEPT
from trainer.nn.parameters import Parameter, Parameters, stacked_shape
from trainer.nn.weight import Weight

_MATMULS = {"MatMul", "BatchMatMulV2", "BatchMatMulV3"}
_LOOPS = {"BlockLSTM", "Enter", "While", "StatelessWhile"}
_NEW = "weights"  # the argument with the weights that no earlier stage has used


class Trace:
    """Build the stage with `graph` as the default graph, then call `commit` outside it.

    Weights that are new go into one flat variable, so that a layer has one gradient to exchange.
    """

    def __init__(self, parameters: Parameters) -> None:
        self.graph = tf.Graph()
        self.arguments: dict[str, tf.Tensor | tf.Variable] = {}  # in the calling graph, by name
        self._parameters = parameters
        self._placeholders: dict[str, tf.Tensor] = {}
        self._reads: dict[tuple[Weight, ...], tf.Tensor] = {}
        self._new: list[Weight] = []
        self._old: dict[Parameter, str] = {}
        self._constants: list[np.int64] = []

    def placeholder(self, name: str, dtype: tf.DType, shape: Sequence[int | None]) -> tf.Tensor:
        if name not in self._placeholders:
            with self.graph.as_default(), tf.name_scope(""):
                self._placeholders[name] = tf.compat.v1.placeholder(dtype, shape, name)
        return self._placeholders[name]

    def argument(self, name: str, outer: tf.Tensor) -> tf.Tensor:
        """What stands for a tensor of the calling graph."""
        self.arguments[name] = outer
        return self.placeholder(name, outer.dtype, outer.shape)

    def constant(self, value: np.int64) -> tf.Tensor:
        """A number that may differ between stages that share their programs."""
        self._constants.append(value)
        return self.placeholder("constants", tf.int64, [None])[len(self._constants) - 1]

    def get(self, *weights: Weight) -> tf.Tensor:
        if weights not in self._reads:
            if weights[0] in self._parameters:
                holder = self._parameters.holding(weights[0])
                name = self._old.setdefault(holder, f"stored_{len(self._old)}")
                self.arguments[name] = holder.variable
                flat = tf.reshape(self.placeholder(name, tf.float32, holder.value.shape), [-1])
                first = holder.offset(weights[0])
            else:
                flat = self.placeholder(_NEW, tf.float32, [None])
                first = sum(weight.size for weight in self._new)
                self._new += weights
            size = sum(weight.size for weight in weights)
            self._reads[weights] = tf.reshape(
                tf.slice(flat, [first], [size]), stacked_shape(weights)
            )
        return self._reads[weights]

    @property
    def has_loops(self) -> bool:
        """An LSTM or a CRF: XLA would need a fixed number of steps, and has no fused LSTM."""
        return any(op.type in _LOOPS for op in self.graph.get_operations())

    def commit(self) -> None:
        """Add the stage's variable and constants to the calling graph."""
        if self._new:
            size = sum(weight.size for weight in self._new)
            self.arguments[_NEW] = self._parameters.create(self._new, [size]).variable
        if self._constants:
            self.arguments["constants"] = tf.constant(np.array(self._constants))

    def fingerprint(self) -> bytes:
        """Equal for stages that can share their programs."""
        return self.graph.as_graph_def().SerializeToString(deterministic=True)

    def parameters(self) -> dict[Parameter, list[tf.Tensor]]:
        """Each variable that the stage reads, with its reads in the order that it stores them."""
        found: dict[Parameter, list[tf.Tensor]] = {}
        for weights, read in self._reads.items():
            found.setdefault(self._parameters.holding(weights[0]), []).append(read)
        return found

    def saved(
        self, gradients: Sequence[tf.Tensor], forward: Collection[tf.Operation]
    ) -> list[tf.Tensor]:
        """The tensors of the `forward` ops that are kept for the backward pass.

        These are the operands and results of matmuls, which have to be written to memory anyway,
        and what a block asks to `keep`. The rest is cheaper to recompute than to write and read.
        """
        matmuls = {op for op in forward if op.type in _MATMULS}
        biased = (op for op in forward if op.type == "BiasAdd" and op.inputs[0].op in matmuls)
        kept = {_origin(tensor) for op in matmuls for tensor in (*op.inputs, *op.outputs)}
        kept |= {op.outputs[0] for op in biased}
        kept -= {*self._reads.values(), *self._placeholders.values()}
        kept |= set(self.graph.get_collection(KEPT))
        _, reached = _upstream(gradients, kept.__contains__)
        return [tensor for tensor in reached if tensor in kept]

    def program(
        self, name: str, outputs: Sequence[tf.Tensor], given: Mapping[str, tf.Tensor] = {}
    ) -> Program:
        """Computes `outputs` from the placeholders, and from `given` tensors where it can."""
        names = {tensor: key for key, tensor in {**self._placeholders, **given}.items()}
        ops, inputs = _upstream(outputs, names.__contains__)

        def body(*arguments: tf.Tensor) -> list[tf.Tensor]:
            graph, copies = (
                tf.compat.v1.get_default_graph(),
                dict(zip(inputs, arguments, strict=True)),
            )
            for op in ops:
                attributes = {k: v for k, v in op.node_def.attr.items() if not k.startswith("_")}
                operands = [copies[_origin(tensor)] for tensor in op.inputs]
                copy = graph.create_op(op.type, operands, attrs=attributes)
                copies.update(zip(op.outputs, copy.outputs, strict=True))
            return [copies[_origin(tensor)] for tensor in outputs]

        return Program(name, body, {names[x]: tf.TensorSpec(x.shape, x.dtype) for x in inputs})


def _origin(tensor: tf.Tensor) -> tf.Tensor:
    """Look through the ops that only carry a hand-written gradient."""
    while tensor.op.type == "IdentityN":
        tensor = tensor.op.inputs[tensor.value_index]
    return tensor


def _upstream(
    outputs: Iterable[tf.Tensor], stops: Callable[[tf.Tensor], bool]
) -> tuple[list[tf.Operation], list[tf.Tensor]]:
    """The ops that `outputs` need, in graph order, and the tensors at which the search stopped."""
    ops: set[tf.Operation] = set()
    reached: dict[tf.Tensor, None] = {}
    waiting = list(outputs)
    graph = waiting[0].graph
    while waiting:
        if stops(tensor := _origin(waiting.pop())):
            reached[tensor] = None
        elif tensor.op not in ops:
            ops.add(tensor.op)
            waiting += tensor.op.inputs
    return [op for op in graph.get_operations() if op in ops], list(reached)
