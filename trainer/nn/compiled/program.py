"""An XLA program that a graph calls as a single op."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from trainer.machine.quiet import tf

_CALLS = "compiled_calls"  # a collection of the graph


class Call(NamedTuple):
    program: Program
    op: tf.Operation


class Program:
    """All calls share one compilation for each set of shapes.

    `body` is a pure function of the arguments that `specs` describes. Where a call passes a
    variable, the program reads it in place. The first `updates` arguments are variables to which
    the first results are written, also in place.
    """

    def __init__(
        self,
        name: str,
        body: Callable[..., Sequence[tf.Tensor]],
        specs: Mapping[str, tf.TensorSpec],
        updates: int = 0,
    ) -> None:
        self.name, self.body, self.specs, self.updates = name, body, dict(specs), updates
        self._function: Callable[..., Sequence[tf.Tensor]] | None = None

    def __call__(self, arguments: Mapping[str, tf.Tensor | tf.Variable]) -> Call:
        given = [getattr(arguments[name], "handle", arguments[name]) for name in self.specs]
        if self._function is None:
            self._function = self._traced(given)
        graph = tf.compat.v1.get_default_graph()
        *_, marker = self._function(*given)
        call = Call(self, marker.op)
        graph.add_to_collection(_CALLS, call)
        return call

    def _traced(self, given: Sequence[tf.Tensor]) -> Callable[..., Sequence[tf.Tensor]]:
        specs = list(self.specs.values())

        def function(*arguments: tf.Tensor) -> Sequence[tf.Tensor]:
            results = self.body(*map(_value, arguments, specs))
            for handle, value in zip(arguments[: self.updates], results, strict=False):
                tf.raw_ops.AssignVariableOp(resource=handle, value=value)
            return list(results[self.updates :]) or [tf.constant(0.0)]

        function.__name__ = self.name
        signature = [
            tf.TensorSpec([], tf.resource) if tensor.dtype == tf.resource else spec
            for tensor, spec in zip(given, specs, strict=True)
        ]
        return tf.function(function, signature, autograph=False, jit_compile=True)


def calls(graph: tf.Graph) -> list[Call]:
    return graph.get_collection(_CALLS)


def _value(argument: tf.Tensor, spec: tf.TensorSpec) -> tf.Tensor:
    if argument.dtype != tf.resource:
        return argument
    value = tf.raw_ops.ReadVariableOp(resource=argument, dtype=spec.dtype)
    value.set_shape(spec.shape)
    return value
