"""The graph's variables, and how they map to the named weights that files hold."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from trainer.distributed.session import DERIVED
from trainer.machine.quiet import tf
from trainer.nn.weight import Weight


class WeightSource(Protocol):
    def get(self, *weights: Weight) -> tf.Tensor:
        """The weights' values, stacked along their first axis."""


@dataclass(frozen=True, eq=False)
class Parameter:
    """One variable, which holds one weight or several, end to end."""

    weights: tuple[Weight, ...]
    variable: tf.Variable
    value: tf.Tensor  # The plain graph's only read of it, and what gradients are taken against.

    @property
    def name(self) -> str:
        """For messages: the weight's name, or the module that all of its weights are in."""
        shared = posixpath.commonpath([weight.name.replace(".", "/") for weight in self.weights])
        return shared.replace("/", ".") or "the head"

    def offset(self, weight: Weight) -> int:
        return sum(other.size for other in self.weights[: self.weights.index(weight)])

    def join(self, arrays: Mapping[str, np.ndarray]) -> np.ndarray:
        parts = [arrays[weight.name].ravel() for weight in self.weights]
        return (parts[0] if len(parts) == 1 else np.concatenate(parts)).reshape(self.value.shape)

    def split(self, value: np.ndarray) -> dict[str, np.ndarray]:
        parts = np.split(value.ravel(), np.cumsum([weight.size for weight in self.weights])[:-1])
        return {w.name: part.reshape(w.shape) for w, part in zip(self.weights, parts, strict=True)}


class Parameters:
    """Makes each variable when it is first asked for."""

    def __init__(self) -> None:
        self._holders: dict[str, Parameter] = {}
        self._pooled: dict[Weight, tf.Tensor] = {}
        self.copies: dict[Parameter, tf.Variable] = {}  # in bf16 or fp16; see `low`

    def __iter__(self) -> Iterator[Parameter]:
        return iter(dict.fromkeys(self._holders.values()))

    def __contains__(self, weight: Weight) -> bool:
        return weight.name in self._holders

    def holding(self, weight: Weight) -> Parameter:
        return self._holders[weight.name]

    def get(self, *weights: Weight) -> tf.Tensor:
        if not any(weight in self for weight in weights):
            self.create(weights, stacked_shape(weights))
        if weights[0] in self and self.holding(weights[0]).weights == weights:
            return self.holding(weights[0]).value
        # Two heads in one graph may stack the last layer's weights in different ways.
        return tf.concat([self._alone(weight) for weight in weights], 0)

    def create(self, weights: Sequence[Weight], shape: Sequence[int]) -> Parameter:
        with tf.name_scope(""):
            made = variable(weights[0].name, shape)
            parameter = Parameter(tuple(weights), made, made.read_value())
        self._holders |= {weight.name: parameter for weight in weights}
        return parameter

    def pool(self, vectors: Sequence[Weight]) -> None:
        """Put them all in one variable."""
        sizes = [weight.size for weight in vectors]
        parts = tf.split(self.create(vectors, [sum(sizes)]).value, sizes)
        self._pooled.update(zip(vectors, parts, strict=True))

    def low(self, value: tf.Tensor, dtype: tf.DType) -> tf.Tensor | None:
        """For a whole variable's `value`, a copy that is kept in `dtype`, so that no step casts it.

        The session makes the copy when it loads weights, and an update has to write it too.
        """
        held = next((each for each in self if each.value is value), None)
        if held is None or dtype == tf.float32:
            return None
        if held not in self.copies:
            with tf.name_scope(""):
                self.copies[held] = tf.compat.v1.Variable(
                    tf.cast(value, dtype), name="low", use_resource=True, collections=[]
                )
            value.graph.add_to_collection(DERIVED, self.copies[held].initializer)
        return self.copies[held].read_value()

    def _alone(self, weight: Weight) -> tf.Tensor:
        if weight in self._pooled:
            return self._pooled[weight]
        held = self.holding(weight) if weight in self else self.create([weight], weight.shape)
        first = held.offset(weight)
        return tf.reshape(tf.reshape(held.value, [-1])[first : first + weight.size], weight.shape)

    def weights(self) -> list[Weight]:
        return [weight for parameter in self for weight in parameter.weights]

    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {weight.name: weight.shape for weight in self.weights()}


def stacked_shape(weights: Sequence[Weight]) -> list[int]:
    return [sum(weight.shape[0] for weight in weights), *weights[0].shape[1:]]


def variable(name: str, shape: Sequence[int]) -> tf.Variable:
    """An fp32 variable that starts at zero, or at whatever is fed for its `initial_value`."""
    start = tf.compat.v1.placeholder_with_default(tf.fill(list(shape), 0.0), shape)
    return tf.compat.v1.Variable(start, name=name, use_resource=True, collections=[])
