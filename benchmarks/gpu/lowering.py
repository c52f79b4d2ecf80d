"""The programs of a step as StableHLO text, with the order and the wiring of their calls."""

from __future__ import annotations

import re
import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from benchmarks.gpu.step import Step, needed_for
from trainer.machine.quiet import muted, tf
from trainer.nn.batch import MicroBatch
from trainer.nn.compiled import program as programs
from trainer.nn.compiled.buffers import Packed
from trainer.nn.compiled.program import Call, Program

_DTYPES = {
    "f32": tf.float32,
    "bf16": tf.bfloat16,
    "f16": tf.float16,
    "i64": tf.int64,
    "i32": tf.int32,
    "i1": tf.bool,
}


class Lowering:
    """A schedule is a list of calls: {"program", "arguments", "results", "bytes"}.

    Arguments and results are names, and "bytes" has each result's size. A result that has an
    argument's name is written over it. `texts` has each program once, and `constants` the small
    arrays that some take.
    """

    def __init__(self, step: Step) -> None:
        self._step, graph = step, step.graph
        self.texts: dict[str, str] = {}
        self.constants: dict[str, list[int]] = {}
        self.seconds = 0.0  # of one core
        self._known: dict[Any, tuple[str, list[tf.TensorSpec]]] = {}
        self._names: dict[tf.Tensor, str] = {}
        variables = {"weights": {p: p.variable for p in graph.parameters}} | graph.optimiser.moments
        self.places = {parameter: n for n, parameter in enumerate(graph.parameters)}
        for kind, held in variables.items():
            self._names |= {v.handle: f"{kind}_{self.places[p]}" for p, v in held.items()}
        for number, call in enumerate(programs.calls(graph.graph)):
            self._names |= {x: f"call_{number}:{x.value_index}" for x in call.op.outputs}

    def passes(self, batch: MicroBatch) -> list[dict[str, Any]]:
        """The forward and backward pass for micro-batches of this one's shape."""
        graph = self._step.graph
        packed = graph.model.buffers.pack(batch)  # type: ignore[union-attr]
        return self._schedule(needed_for(graph.gradients.values()), packed)

    def update(self) -> list[dict[str, Any]]:
        """The norm and the update. They take `schedule`, and `gradient_N` for `weights_N`."""
        graph = self._step.graph
        ops = needed_for([graph.optimiser.update]) - needed_for(graph.gradients.values())
        norm, update = (call for call in programs.calls(graph.graph) if call.op in ops)
        for call in (norm, update):
            given = dict(zip(call.program.specs, call.op.inputs, strict=True))
            for n, parameter in enumerate(graph.optimiser.trained):
                self._names[given[f"gradient_{n}"]] = f"gradient_{self.places[parameter]}"
        self._names[given["norm"]] = self._names[norm.op.outputs[1]]
        return self._schedule(ops, None)

    def prediction(self, batch: MicroBatch) -> list[dict[str, Any]]:
        forward = self._step.graph.forward
        packed = Packed(*forward.feed(batch.tokens, batch.shape).values())
        return self._schedule(needed_for([forward.outputs]), packed)

    def outputs(self) -> dict[str, str]:
        """Which results of the passes are the loss and the gradients."""
        graph = self._step.graph
        found = {f"gradient_{self.places[p]}": g for p, g in graph.gradients.items()}
        by_token = found.pop(f"gradient_{self.places[graph.word_table]}").op.inputs[0]
        found |= {"loss": graph.loss, "word_gradients": by_token}
        return {name: self._names[tensor] for name, tensor in found.items()}

    def _schedule(self, ops: set[tf.Operation], packed: Packed | None) -> list[dict[str, Any]]:
        specs = {} if packed is None else {"integers": packed.integers, "floats": packed.floats}
        specs = {name: tf.TensorSpec(array.shape, array.dtype) for name, array in specs.items()}
        calls = (call for call in programs.calls(self._step.graph.graph) if call.op in ops)
        return [self._call(call, specs, packed) for call in calls]

    def _call(self, call: Call, specs: dict[str, Any], packed: Packed | None) -> dict[str, Any]:
        program, arguments = call.program, {}
        for (key, declared), tensor in zip(program.specs.items(), call.op.inputs, strict=True):
            name = self._names.get(tensor, key)
            if tensor.op.type == "Const":
                name = f"constants_{tensor.op.name}"
                self.constants[name] = tf.get_static_value(tensor).tolist()
            if key != "layout":
                shape = _variable_shape(tensor) if tensor.dtype == tf.resource else tensor.shape
                arguments[key] = name, specs.get(name) or tf.TensorSpec(shape, declared.dtype)
        layout = packed.layout if packed and "layout" in program.specs else np.zeros(0, np.int32)
        signature = program, layout.tobytes(), *(spec for _, spec in arguments.values())
        if signature not in self._known:
            text = self._lower(program, {k: spec for k, (_, spec) in arguments.items()}, layout)
            self._known[signature] = f"{program.name}_{len(self.texts)}", _results(text)
            self.texts[self._known[signature][0]] = text
        name, results = self._known[signature]
        names = [name for name, _ in arguments.values()]
        outputs = names[: program.updates] or [self._names[x] for x in call.op.outputs]
        specs |= zip(outputs, results, strict=True)
        sizes = [result.shape.num_elements() * result.dtype.size for result in results]
        return {"program": name, "arguments": names, "results": outputs, "bytes": sizes}

    def _lower(self, program: Program, specs: Mapping[str, Any], layout: np.ndarray) -> str:
        def function(*values: tf.Tensor) -> Any:
            given = dict(zip(specs, values, strict=True)) | {"layout": tf.constant(layout)}
            return program.body(*(given[name] for name in program.specs))

        compiled = tf.function(function, autograph=False, jit_compile=True)
        with muted():
            lower = compiled.experimental_get_compiler_ir(*specs.values())
            began = time.process_time()
            text = lower(stage="stablehlo")
            self.seconds += time.process_time() - began
        for number in range(program.updates):  # TensorFlow updates a variable in place.
            argument = rf"(func @main\(.*?%arg{number}: tensor<[^>]*>)( \{{[^}}]*\}})?"
            text = re.sub(argument, rf"\1 {{tf.aliasing_output = {number} : i32}}", text, count=1)
        return text


def _variable_shape(handle: tf.Tensor) -> tf.TensorShape:
    return tf.TensorShape(handle.op.get_attr("shape"))


def _results(text: str) -> list[tf.TensorSpec]:
    signature = re.findall(r"func @main\(.*\) -> (.*)", text)[0]
    types = [found.split("x") for found in re.findall(r"tensor<([^>]*)>", signature)]
    return [tf.TensorSpec(list(map(int, sizes)), _DTYPES[dtype]) for *sizes, dtype in types]
