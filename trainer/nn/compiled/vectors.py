"""The biases and norms of the layers, as the Triton kernels read them and give their gradients.

A kernel takes a whole pool of them, and finds its own by their offsets, since a slice would cost a
launch. It leaves the gradients as partial sums, which are added up for all layers at once.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from trainer.machine.quiet import tf
from trainer.nn.parameters import Parameter, Parameters
from trainer.nn.passes import IsTrained
from trainer.nn.weight import Weight

Run = Sequence[Weight]  # weights that lie end to end, and serve as one vector; perhaps none


class Vectors:
    def __init__(self, parameters: Parameters) -> None:
        self._parameters = parameters
        self._parts: dict[tf.Tensor, tuple[tf.Tensor, Run]] = {}
        self._sums: dict[str, list[tuple[tf.Tensor, Sequence[Run]]]] = defaultdict(list)

    def biased(self, product: tf.Tensor, bias: Run) -> tf.Tensor:
        """A dense layer's result."""
        total = product
        if bias:
            total = tf.nn.bias_add(product, tf.cast(self._parameters.get(*bias), product.dtype))
        self._parts[total] = product, bias
        return total

    def is_dense(self, x: tf.Tensor) -> bool:
        return x in self._parts

    def unbiased(self, x: tf.Tensor, pool: Parameter | None = None) -> tuple[tf.Tensor, Run]:
        """A matrix and a bias whose sum is `x`. The bias is one of `pool`, if that is given."""
        product, bias = self._parts.get(x, (x, ()))
        if bias and pool and self._parameters.holding(bias[0]) is not pool:
            return x, ()
        return product, bias

    def site(self, picks: int, *vectors: Run) -> tf.Tensor:
        """A kernel's SITE."""
        firsts = [self._parameters.holding(x[0]).offset(x[0]) if x else 0 for x in vectors]
        return tf.constant(np.array([picks, *firsts, 0, 0, 0][:4], np.int32))

    def note(self, kernel: str, sums: tf.Tensor, vectors: Sequence[Run]) -> None:
        """The columns of `sums` are the gradients of `vectors`, which have equal shares of them."""
        if any(vectors):
            self._sums[kernel].append((sums, vectors))

    def gradients(self, is_trained: IsTrained) -> dict[Parameter, tf.Tensor]:
        uses: dict[Weight, list[tf.Tensor]] = defaultdict(list)  # Layers may share their weights.
        for noted in self._sums.values():
            totals = tf.unstack(tf.reduce_sum(tf.stack([sums for sums, _ in noted]), axis=1))
            for total, (_, vectors) in zip(totals, noted, strict=True):
                for share, weights in zip(tf.split(total, len(vectors)), vectors, strict=True):
                    parts = tf.split(share, len(weights)) if weights else ()
                    for weight, part in zip(weights, parts, strict=True):
                        uses[weight].append(part)
        found = {weight: tf.add_n(parts) for weight, parts in uses.items()}
        return {
            pool: tf.concat([found.get(w, np.zeros(w.shape, "f4")) for w in pool.weights], 0)
            for pool in filter(is_trained, dict.fromkeys(map(self._parameters.holding, found)))
        }
