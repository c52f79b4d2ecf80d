"""Placeholders that are made when the graph first asks for them, and know how to be fed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from trainer.machine.quiet import tf

Feed = dict[tf.Tensor, Any]


class Inputs:
    """`inputs["grid"]` stands for `source.grid`, an array or a list of arrays.

    A sample source gives each one's type and rank, so only the arrays that a graph uses are ever
    worked out or sent to its device.
    """

    def __init__(self, sample: Any, read: Callable[[Any, str], Any] = getattr) -> None:
        self._sample, self._read = sample, read
        self._made: dict[str, Any] = {}

    def __getitem__(self, name: str) -> Any:
        if name not in self._made:
            sample = self._read(self._sample, name)
            with tf.name_scope("inputs/"):
                self._made[name] = tf.nest.map_structure(lambda a: _placeholder(name, a), sample)
        return self._made[name]

    def feed(self, source: Any) -> Feed:
        feed: Feed = {}
        for name, made in self._made.items():
            value = self._read(source, name)
            feed.update(
                zip(made, value, strict=True) if isinstance(made, list) else [(made, value)]
            )
        return feed


def _placeholder(name: str, sample: np.ndarray) -> tf.Tensor:
    return tf.compat.v1.placeholder(sample.dtype, [None] * sample.ndim, name)
