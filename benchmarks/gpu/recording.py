"""One run of the replay: its programs as text, their variables, and the calls to make."""

from __future__ import annotations

import io
import json
import lzma
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.gpu import lowering
from benchmarks.gpu.step import Step
from trainer.machine.quiet import tf
from trainer.models.weights import Weights
from trainer.nn.compiled.plan import Call
from trainer.nn.parameters import Parameters
from trainer.nn.weight import Start, Weight
from trainer.training import window
from trainer.training.optimiser import learning_rate
from trainer.training.update import CompiledUpdate


class Recording:
    """A variable starts as the array of its name, as a "copy" of another, at "random", or at 0."""

    def __init__(self, kind: str, **facts: Any) -> None:
        self.run: dict[str, Any] = {"kind": kind, **facts}
        self.programs: dict[str, str] = {}
        self.arrays: dict[str, np.ndarray] = {}
        self._variables: dict[str, dict[str, Any]] = {}

    def hold(
        self,
        parameters: Parameters,
        deviation: Callable[[Weight], float] = lambda weight: 0.02,
        start: Weights | None = None,
    ) -> None:
        """A model that is too large to carry starts at random. Its speed is the same."""
        for each in parameters:
            name = self._name(each.variable.handle)
            if start:
                self.arrays[name] = each.join(start)
            else:
                parts = [(w.size, w.start is Start.ONES, deviation(w)) for w in each.weights]
                self._variables[name]["random"] = parts
        for each, copy in parameters.copies.items():
            self._variables[self._name(copy.handle)]["copy"] = self._name(each.variable.handle)

    def call(self, call: Call) -> dict[str, Any]:
        """It must be one program. `results` are the places of the plan's fetches in its outputs."""
        bound = call.plan.bound(call.layout)
        (op,) = bound.calls
        program, inputs = op.program, list(op.inputs)
        if program.name not in self.programs:
            self.programs[program.name] = lowering.stablehlo(program)
        arrays = []
        for buffer in inputs[program.variables :]:
            arrays.append(f"buffer_{len(self.arrays)}")
            self.arrays[arrays[-1]] = call.packed[buffer.dtype.is_floating]
        return {
            "program": program.name,
            "variables": list(map(self._name, inputs[: program.variables])),
            "updates": program.updates,
            "arrays": arrays,
            "results": [bound.copies[x].value_index for x in call.plan.fetches],
        }

    def training(self, step: Step, count: int, start: Weights | None = None) -> None:
        """The first `count` steps, in windows as long as they can be."""
        job, graph, windows = step.job, step.graph, []
        update = graph.update
        assert isinstance(update, CompiledUpdate)
        self.hold(graph.parameters, start=start)
        for first in range(1, count + 1, window.MOST_STEPS):
            numbers = range(first, min(first + window.MOST_STEPS, count + 1))
            rates = {n: learning_rate(job.settings.optimiser, n, job.steps) for n in numbers}
            given = [(graph.optimiser.schedule(rates[n], n, 1.0), 0.0) for n in numbers]
            feed, opening = update.window.feed(given, 1.0), {}
            for op in update.window.open:
                handle, value = op.inputs
                zeros = np.zeros(value.shape)
                opening[self._name(handle)] = np.asarray(feed.get(value, zeros)).tolist()
            batches = list(map(step.batching.global_batch, numbers))
            windows.append(
                {
                    "opening": opening,
                    "calls": [self.call(call) for n in numbers for call in step.calls(n)],
                    "terms": [each.terms for each in batches],
                    "tokens": sum(int(each.lengths.sum()) for each in batches),
                }
            )
        results = self._name(update.window.open[-1].inputs[0])
        self.run |= {"windows": windows, "results": results}

    def files(self) -> dict[str, bytes]:
        """The programs repeat each kernel's text for each layer, further apart than zip looks."""
        arrays, run = io.BytesIO(), self.run | {"variables": self._variables}
        np.savez(arrays, allow_pickle=False, **self.arrays)
        return {
            "run.json": json.dumps(run).encode(),
            "programs.json.xz": lzma.compress(json.dumps(self.programs).encode(), preset=3),
            "arrays.npz": arrays.getvalue(),
        }

    def _name(self, handle: tf.Tensor) -> str:
        shape, dtype = (handle.op.get_attr(key) for key in ("shape", "dtype"))
        name = handle.op.name.replace("/", ".")
        described = {"shape": tf.TensorShape(shape).as_list(), "dtype": dtype.name}
        self._variables.setdefault(name, described)
        return name
