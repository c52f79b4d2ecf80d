"""How index arrays get into a graph.

They are computed on the host, a step ahead, because integer arithmetic in the graph would make a
GPU wait. Only the arrays that a graph asks for are ever computed.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any, TypeVar

import numpy as np

from trainer.machine.quiet import tf
from trainer.nn.arrays import Array
from trainer.nn.batch import SAMPLE, MicroBatch, selected_count

T = TypeVar("T")
Feed = dict[tf.Tensor, Any]
Request = tuple[Callable[..., Any], tuple[Hashable, ...]]  # a function, and its other arguments


class Inputs:
    """`inputs(compute, *arguments)` stands for `compute(micro_batch, *arguments)` in the graph.

    `compute` returns an array, or named tuples and lists of arrays. Here each is a placeholder.
    """

    def __init__(self, sample: MicroBatch = SAMPLE) -> None:
        self.sample = sample
        self.requested: dict[Request, Any] = {}

    def __call__(self, compute: Callable[..., T], *arguments: Hashable) -> T:
        if (compute, arguments) not in self.requested:
            with tf.name_scope("inputs/"):
                self.requested[compute, arguments] = self._tensors(compute, arguments)
        return self.requested[compute, arguments]

    def feed(self, batch: MicroBatch) -> Feed:
        feed: Feed = {}
        for (compute, arguments), tensors in self.requested.items():
            arrays = batch.get(compute, *arguments)
            feed.update(zip(tf.nest.flatten(tensors), tf.nest.flatten(arrays), strict=True))
        return feed

    def _tensors(self, compute: Callable[..., T], arguments: tuple[Hashable, ...]) -> T:
        def placeholder(array: np.ndarray) -> tf.Tensor:
            name = compute.__name__.strip("_")
            return tf.compat.v1.placeholder(array.dtype, [None] * array.ndim, name)

        return tf.nest.map_structure(placeholder, self.sample.get(compute, *arguments))


class Targets(Mapping[str, tf.Tensor]):
    """A task's targets in the graph, by the names that its examples give them."""

    def __init__(self, inputs: Inputs) -> None:
        self._inputs = inputs

    def __getitem__(self, name: str) -> tf.Tensor:
        return self._inputs(_target, name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._inputs.sample.targets)

    def __len__(self) -> int:
        return len(self._inputs.sample.targets)


def real_terms(batch: MicroBatch) -> Array:
    """For each term of the loss (a row, a word or a masked token), 1, or 0 if it is filler."""
    selected = selected_count(batch.tokens)
    if selected is None:
        return batch.per_row(np.ones(len(batch.tokens), np.float32))
    return batch.per_selected(np.ones(selected, np.float32))


def _target(batch: MicroBatch, name: str) -> Array:
    """Filler repeats real targets, since zeros might make a loss infinite."""
    values = batch.targets[name]
    if batch.shape is None:
        return values
    return np.resize(values, (len(batch.get(real_terms)), *values.shape[1:]))
