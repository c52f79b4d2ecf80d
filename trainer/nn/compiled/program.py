"""An XLA program that a graph calls as a single op."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Mapping, Sequence

from tensorflow.python.framework.graph_to_function_def import graph_to_function_def

from trainer.machine.quiet import tf


class Program:
    """`body` is a pure function of the arguments that `specs` describes.

    The first `variables` arguments are variables, which it reads in place. Its first results are
    written to the first `updates` of those, also in place.
    """

    MARKS: tuple[str, ...] = ("_XlaMustCompile",)  # Without it, the ops would run one by one.

    def __init__(
        self,
        body: Callable[..., Sequence[tf.Tensor]],
        specs: Sequence[tf.TensorSpec],
        variables: int,
        updates: int,
    ) -> None:
        self.body, self.specs, self.variables, self.updates = body, specs, variables, updates
        self._graph = tf.Graph()
        with self._graph.as_default():
            given = [
                tf.compat.v1.placeholder(tf.resource, [])
                if number < variables
                else tf.compat.v1.placeholder(spec.dtype, spec.shape)
                for number, spec in enumerate(specs)
            ]
            results = body(*map(_value, given, specs))
            writes = [
                tf.raw_ops.AssignVariableOp(resource=handle, value=value).name
                for handle, value in zip(given[:updates], results, strict=False)
            ]
            outputs = list(map(tf.identity, results[updates:]))
        self.results = [tf.TensorSpec(x.shape, x.dtype) for x in outputs]
        self._function = graph_to_function_def(
            self._graph, self._graph.get_operations(), given, outputs
        )
        self._function.signature.control_output.extend(writes)
        self._function.control_ret.update({name: name for name in writes})
        # Equal programs share one compilation, also through the cache on disk.
        content = self._function.SerializeToString(deterministic=True) + repr(specs).encode()
        self.name = f"program_{hashlib.sha256(content).hexdigest()[:16]}"
        self._function.signature.name = self.name

    def call(self, arguments: Sequence[tf.Tensor]) -> tf.Operation:
        """Add a call to the current graph."""
        value, library = tf.compat.v1.AttrValue, {"function": [self._function]}
        tf.graph_util.import_graph_def(tf.compat.v1.GraphDef(library=library))
        attributes: Mapping[str, object] = {
            "Tin": value(list={"type": [x.dtype.as_datatype_enum for x in arguments]}),
            "Tout": value(list={"type": [x.dtype.as_datatype_enum for x in self.results]}),
            "f": value(func={"name": self.name}),
            **{name: value(b=True) for name in self.MARKS},
        }
        graph = tf.compat.v1.get_default_graph()
        op = graph.create_op("StatefulPartitionedCall", arguments, attrs=attributes, name="program")
        for output, spec in zip(op.outputs, self.results, strict=True):
            output.set_shape(spec.shape)
        op.program = self
        return op


def _value(argument: tf.Tensor, spec: tf.TensorSpec) -> tf.Tensor:
    if argument.dtype != tf.resource:
        return argument
    value = tf.raw_ops.ReadVariableOp(resource=argument, dtype=spec.dtype)
    value.set_shape(spec.shape)
    return value
