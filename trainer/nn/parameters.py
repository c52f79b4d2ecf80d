"""The graph's variables, and how they map to the named weights that files hold."""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from trainer.machine.quiet import tf
from trainer.models.config import BertConfig
from trainer.models.weights import Weights


@dataclass(frozen=True, eq=False)
class Parameter:
    """One variable. It stacks several weights where one product can do the work of several."""

    names: tuple[str, ...]
    variable: tf.Variable
    value: tf.Tensor  # The graph's only read of it, and what gradients are taken against.

    def join(self, weights: Mapping[str, np.ndarray]) -> np.ndarray:
        parts = [weights[name] for name in self.names]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def split(self, value: np.ndarray) -> Weights:
        return dict(zip(self.names, np.split(value, len(self.names)), strict=True))


class Parameters:
    def __init__(self, config: BertConfig, shapes: Mapping[str, tuple[int, ...]] = {}) -> None:
        self.shapes = config.shapes() | dict(shapes)
        self._deviation = config.initializer_range
        self._made: dict[tuple[str, ...], Parameter] = {}

    def __iter__(self) -> Iterator[Parameter]:
        """In the order of first use, which is the reverse of the backward pass."""
        return iter(self._made.values())

    def get(self, *names: str) -> tf.Tensor:
        """The named weights, stacked along their first axis."""
        if names not in self._made:
            first, *rest = self.shapes[names[0]]
            with tf.name_scope(""):
                made = variable(names[0], [first * len(names), *rest])
                self._made[names] = Parameter(names, made, made.read_value())
        return self._made[names].value

    def add(self, name: str, *shape: int) -> tf.Tensor:
        """A weight beyond the encoder's."""
        self.shapes[name] = shape
        return self.get(name)

    def used(self) -> dict[str, tuple[int, ...]]:
        return {name: self.shapes[name] for names in self._made for name in names}

    def fresh(self, name: str, seed: int) -> np.ndarray:
        """BERT's start for a new weight. It depends on the seed and the name alone."""
        shape = self.shapes[name]
        if name.endswith("bias"):
            return np.zeros(shape, np.float32)
        if name.endswith("LayerNorm.weight"):
            return np.ones(shape, np.float32)
        random = np.random.default_rng([seed, zlib.crc32(name.encode())])
        values = random.standard_normal(shape, np.float32)
        while (beyond := np.abs(values) > 2).any():
            values[beyond] = random.standard_normal(beyond.sum(), np.float32)
        return values * np.float32(self._deviation)


def variable(name: str, shape: list[int]) -> tf.Variable:
    """An fp32 variable that starts at zero, or at whatever is fed for its `initial_value`."""
    start = tf.compat.v1.placeholder_with_default(tf.fill(shape, 0.0), shape)
    return tf.compat.v1.Variable(start, name=name, use_resource=True, collections=[])
