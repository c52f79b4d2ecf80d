"""A micro-batch's index arrays and targets in two flat buffers, which programs slice.

So the host sends two arrays, however many the model uses, and the slices cost no kernels.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import NamedTuple, TypeVar

import numpy as np

from trainer.machine.quiet import tf
from trainer.nn.arrays import Array
from trainer.nn.batch import MicroBatch
from trainer.nn.inputs import Inputs, Request

T = TypeVar("T")
_MOST_AXES = 4


class Packed(NamedTuple):
    integers: Array  # int64
    floats: Array  # float32
    # int32 [arrays, 6]: each array's offset, size and shape. XLA needs it at compile time, so it
    # stays on the host, and each value of it is compiled once.
    layout: Array


def placeholders() -> Packed:
    return Packed(
        tf.compat.v1.placeholder(tf.int64, [None], "integers"),
        tf.compat.v1.placeholder(tf.float32, [None], "floats"),
        tf.compat.v1.placeholder(tf.int32, [None, 2 + _MOST_AXES], "layout"),
    )


class Buffers:
    """Which arrays the programs of one graph use, and in what order they are packed."""

    def __init__(self, sample: MicroBatch) -> None:
        self.sample = sample
        self._firsts: dict[Request, int] = {}
        self._count = 0

    def first_array(self, request: Request, arrays: int) -> int:
        """The row of the layout at which the arrays of `request` begin."""
        if request not in self._firsts:
            self._firsts[request] = self._count
            self._count += arrays
        return self._firsts[request]

    def copy(self) -> Buffers:
        copy = Buffers(self.sample)
        copy._firsts, copy._count = dict(self._firsts), self._count
        return copy

    def pack(self, batch: MicroBatch) -> Packed:
        arrays = tf.nest.flatten([batch.get(compute, *given) for compute, given in self._firsts])
        layout = np.zeros((len(arrays), 2 + _MOST_AXES), np.int32)
        parts, ends = ([np.zeros(1, np.int64)], [np.zeros(1, np.float32)]), [1, 1]
        for row, array in zip(layout, arrays, strict=True):
            buffer = int(array.dtype.kind == "f")
            row[: 2 + array.ndim] = ends[buffer], array.size, *array.shape
            parts[buffer].append(array.ravel())
            ends[buffer] += array.size
        return Packed(np.concatenate(parts[0]), np.concatenate(parts[1], dtype=np.float32), layout)


class PackedInputs(Inputs):
    """Inside a program, each array is a slice of the buffers."""

    def __init__(self, buffers: Buffers, packed: Packed) -> None:
        super().__init__(buffers.sample)
        self._buffers, self._packed = buffers, packed

    def _tensors(self, compute: Callable[..., T], arguments: tuple[Hashable, ...]) -> T:
        sample = self.sample.get(compute, *arguments)
        arrays = tf.nest.flatten(sample)
        first = self._buffers.first_array((compute, arguments), len(arrays))
        sliced = [self._slice(first + number, array) for number, array in enumerate(arrays)]
        return tf.nest.pack_sequence_as(sample, sliced)

    def _slice(self, number: int, sample: np.ndarray) -> tf.Tensor:
        buffer = self._packed.floats if sample.dtype.kind == "f" else self._packed.integers
        row = tf.gather(self._packed.layout, number)
        offset, size, shape, _ = tf.split(row, [1, 1, sample.ndim, _MOST_AXES - sample.ndim])
        return tf.cast(tf.reshape(tf.slice(buffer, offset, size), shape), sample.dtype)
