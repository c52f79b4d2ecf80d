"""An ONNX graph under construction, written as `g.Add(x, y)`."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx import helper, numpy_helper

from trainer import __version__

OPSET, IR_VERSION = 20, 9  # The first with Gelu. ONNX Runtime has read them since 1.17.
Value: TypeAlias = Any  # the name of a tensor, or a constant: an array, or integers for int64


class Builder:
    """Given an `outer` builder, it builds the body of a loop there."""

    def __init__(self, outer: Builder | None = None) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._numbers: itertools.count[int] = outer._numbers if outer else itertools.count()
        self._constants: dict[int, tuple[str, np.ndarray]] = outer._constants if outer else {}
        self._derived: dict[tuple[Any, int], tuple[Any, np.ndarray]] = {}
        self.scope = ""  # the start of new names

    def __getattr__(self, kind: str) -> Callable[..., Any]:
        return functools.partial(self.node, kind)

    def node(self, kind: str, *inputs: Value, outputs: int = 0, **attributes: Any) -> Any:
        """The name of the op's output, or a list of so many `outputs`. An input may be None."""
        names = [self.new_name() for _ in range(outputs or 1)]
        node = helper.make_node(kind, list(map(self.name, inputs)), names, names[0], **attributes)
        self._nodes.append(node)
        return names if outputs else names[0]

    def new_name(self) -> str:
        return f"{self.scope}.{next(self._numbers)}"

    def name(self, value: Value) -> str:
        if value is None or isinstance(value, str):
            return value or ""
        array = np.asarray(value)
        return self._constants.setdefault(id(array), (self.new_name(), array))[0]

    def derived(self, make: Callable[[np.ndarray], Any], constant: np.ndarray) -> Any:
        """`make(constant)`, made once, so that a weight that layers share is also stored once."""
        if (make, id(constant)) not in self._derived:
            self._derived[make, id(constant)] = make(constant), constant
        return self._derived[make, id(constant)][0]

    def cast(self, value: Value, dtype: Any) -> Value:
        if isinstance(value, str):
            return self.Cast(value, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
        return np.asarray(value, dtype)

    def long(self, value: Value) -> Value:
        """ONNX takes sizes and most indices as int64 only."""
        return self.cast(value, np.int64)

    def vector(self, scalar: Value) -> Value:
        return self.Reshape(self.long(scalar), [1])

    def graph(
        self, inputs: Sequence[onnx.ValueInfoProto], outputs: Sequence[onnx.ValueInfoProto]
    ) -> onnx.GraphProto:
        return helper.make_graph(self._nodes, "trainer", inputs, outputs)

    def model(
        self, inputs: Sequence[onnx.ValueInfoProto], outputs: Mapping[str, onnx.ValueInfoProto]
    ) -> onnx.ModelProto:
        """`outputs` says under which name and type each value is served."""
        self._nodes += [helper.make_node("Identity", [x], [y.name]) for x, y in outputs.items()]
        model = helper.make_model(
            self.graph(inputs, list(outputs.values())),
            opset_imports=[helper.make_opsetid("", OPSET)],
            ir_version=IR_VERSION,
            producer_name="trainer",
            producer_version=__version__,
        )
        for name, array in self._constants.values():  # Added last, since making a model copies.
            model.graph.initializer.append(numpy_helper.from_array(array, name))
        return model


def typed(name: str, dtype: Any, shape: Sequence[int | str | None] | None) -> onnx.ValueInfoProto:
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, kind, shape)
