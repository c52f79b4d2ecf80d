"""All that a program is fed, in two flat buffers, which it slices.

So the host sends two arrays, however many the model uses, and the slices cost no kernels.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from trainer.machine.quiet import tf
from trainer.nn.arrays import Array
from trainer.nn.inputs import Feed

_DTYPES = tf.int64, tf.float32  # TensorFlow would keep int32 on the host.


class Packed(NamedTuple):
    integers: Array
    floats: Array


class Place(NamedTuple):
    """Where one array lies."""

    buffer: int
    first: int
    shape: tuple[int, ...]

    def read(self, buffer: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
        flat = tf.slice(buffer, [self.first], [math.prod(self.shape)])
        return tf.cast(tf.reshape(flat, self.shape), dtype)


class Layout(NamedTuple):
    """Each one is compiled once."""

    places: tuple[Place, ...]
    sizes: tuple[int, ...]  # of the buffers


def placeholders() -> Packed:
    return Packed(*(tf.compat.v1.placeholder(dtype, [None], "packed") for dtype in _DTYPES))


def pack(tensors: Sequence[tf.Tensor], feed: Feed) -> tuple[Packed, Layout]:
    """What `feed` has for `tensors`. Neither buffer is ever empty."""
    parts, ends, places = [[np.zeros(1, x.as_numpy_dtype)] for x in _DTYPES], [1, 1], []
    for tensor in tensors:
        buffer, array = int(tensor.dtype.is_floating), np.asarray(feed[tensor])
        places.append(Place(buffer, ends[buffer], array.shape))
        parts[buffer].append(array.ravel())
        ends[buffer] += array.size
    joined = (np.concatenate(each, dtype=each[0].dtype, casting="unsafe") for each in parts)
    return Packed(*joined), Layout(tuple(places), tuple(ends))


class Queue:
    """The buffers of many micro-batches, which go to the device in one copy.

    TensorFlow makes a copy to a GPU wait for all work that is under way. With no copy between two
    steps, the host can start the second while the first is running.
    """

    def __init__(self) -> None:
        self._all = placeholders()
        self._spans = tf.compat.v1.placeholder(tf.int32, [2, 2], "spans")  # read on the host
        self.fill: list[tf.Operation] = []
        current = []
        for given, span in zip(self._all, tf.unstack(self._spans), strict=True):
            name = given.op.name
            held = tf.raw_ops.VarHandleOp(dtype=given.dtype, shape=[None], shared_name=name)
            self.fill.append(tf.raw_ops.AssignVariableOp(resource=held, value=given))
            whole = tf.raw_ops.ReadVariableOp(resource=held, dtype=given.dtype)
            # A slice may be a view, and XLA records its CUDA graph again for a new address.
            current.append(tf.raw_ops.DeepCopy(x=tf.slice(whole, *tf.split(span, 2))))
        self.packed = Packed(*current)

    def feeds(self, batches: Sequence[Packed]) -> tuple[Feed, list[Feed]]:
        """What to feed `fill`, and then for each of `batches` the feed that makes it `packed`."""
        sizes = np.array([list(map(len, packed)) for packed in batches])
        spans = np.stack([sizes.cumsum(axis=0) - sizes, sizes], axis=2)
        joined = map(np.concatenate, zip(*batches, strict=True))
        return dict(zip(self._all, joined, strict=True)), [{self._spans: x} for x in spans]
