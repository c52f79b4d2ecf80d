"""Move weights and optimiser state between the session and named arrays on rank 0."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from trainer.distributed.session import Session
from trainer.machine.quiet import tf
from trainer.models import weights as weight_files
from trainer.models.weights import Weights
from trainer.nn.parameters import Parameter
from trainer.nn.weight import Start
from trainer.tasks.base import Scaling
from trainer.training.first_weights import first_weights
from trainer.training.graph import TrainingGraph
from trainer.training.job import Job

# By set: "weights", "adam_m" and "adam_v"; perhaps "average", "error" and "factor"
Arrays = dict[str, Weights]


class Variables:
    """Arrays have the names and shapes of model files, whatever the graph's own layout."""

    def __init__(self, job: Job, graph: TrainingGraph, session: Session) -> None:
        self._job, self._session, self._parameters = job, session, graph.parameters
        self._words, self._exchange = job.config.word_embeddings.name, graph.update.exchange
        self._sets = {"weights": {p: p.variable for p in graph.parameters}}
        self._sets |= graph.optimiser.moments
        if graph.average.variables:
            self._sets["average"] = graph.average.variables
        if low_rank := self._exchange.low_rank:
            self._sets["error"] = {p: p.variable for p in low_rank.errors}
            self._sets["factor"] = {p: p.variable for p in low_rank.starts}
        # On a CPU, a copy made in the graph reuses the memory that a step has just freed.
        copied = (lambda x: tf.raw_ops.DeepCopy(x=x)) if job.device.kind == "cpu" else lambda x: x
        with graph.graph.as_default():
            self._copies = {name: list(map(copied, s.values())) for name, s in self._sets.items()}
        self._outside: Weights = {}  # on rank 0: the whole word table, and what the graph lacks

    def start(self, pretrained: Weights) -> Arrays:
        """The pretrained weights, with new ones where the task needs them."""
        scaled = self._rescaled(pretrained, self._job.task.training.scaling, to_data_units=False)
        return {"weights": first_weights(self._job, self._parameters.weights(), scaled)}

    def load(self, arrays: Arrays | None) -> None:
        """Give all ranks rank 0's arrays; the others pass None. Sets left out start at zero."""
        given = self._job.ranks.from_first(lambda: list(arrays or ()))
        if arrays and "average" in arrays:  # A weight that had no effect is its own average.
            arrays = arrays | {"average": arrays["weights"] | arrays["average"]}
        for name, variables in self._sets.items():
            if name in given:
                values = self._values(arrays[name], variables) if arrays else None
                self._session.load(list(variables.values()), values, alike=name != "error")
            else:
                self._session.run("start-up", [each.initializer for each in variables.values()])
        if arrays:
            inside = self._parameters.shapes().keys() - {self._words}
            self._outside = {k: v for k, v in arrays["weights"].items() if k not in inside}

    def snapshot(self) -> Arrays:
        """On rank 0, the arrays of a checkpoint. Unused word rows are not yet decayed."""
        return {name: self._whole(name, 1.0) for name in self._sets}

    def model(self, idle_scale: float) -> Weights:
        """On rank 0, the weights of a model folder."""
        frozen = self._job.settings.model.freeze_layers is not None
        return self._whole("weights", 1.0 if frozen else idle_scale)

    def for_serving(self, weights: Weights, calibration: Scaling | None = None) -> Weights:
        """As a model folder stores them: the output layer is calibrated, or in the data's units."""
        scaling = calibration or self._job.task.training.scaling
        return self._rescaled(weights, scaling, to_data_units=True)

    def digest(self) -> str:
        """A hash of this rank's own weights."""
        return weight_files.digest(self._read("weights"))

    def _rescaled(self, weights: Weights, scaling: Scaling | None, to_data_units: bool) -> Weights:
        found = dict(weights)
        for weight in self._parameters.weights():
            if scaling and weight.is_output and weight.name in found:
                values, by = found[weight.name].astype(float), scaling.deviation
                shift = scaling.mean if weight.start is Start.PRIOR else 0.0
                values = values * by + shift if to_data_units else (values - shift) / by
                found[weight.name] = values.astype(np.float32)
        return found

    def _values(self, arrays: Weights, variables: Mapping[Parameter, Any]) -> list[np.ndarray]:
        # The plain graph may leave out a weight that has no effect, and then stores no moments.
        missing = (w for p in variables for w in p.weights if w.name not in arrays)
        arrays = arrays | {weight.name: np.zeros(weight.shape, np.float32) for weight in missing}
        if any(w.name == self._words for p in variables for w in p.weights):
            arrays[self._words] = arrays[self._words][self._job.words.ids]
        return [parameter.join(arrays) for parameter in variables]

    def _read(self, name: str) -> Weights:
        variables = self._sets[name]
        if name == "error":
            values = self._exchange.taken_errors()
        else:
            values = self._session.run("a copy of the weights", self._copies[name])
        pairs = zip(variables, values, strict=True)
        return {key: part for p, value in pairs for key, part in p.split(value).items()}

    def _whole(self, name: str, idle_scale: float) -> Weights:
        arrays = self._read(name)
        if self._words in arrays:
            scale = idle_scale if name == "weights" else 0.0
            arrays[self._words] = self._job.words.into(
                self._outside[self._words], arrays[self._words], scale
            )
        return self._outside | arrays if name == "weights" else arrays
