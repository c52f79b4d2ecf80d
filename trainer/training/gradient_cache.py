"""A loss over the whole global batch, in the memory of one micro-batch.

After Gao et al. 2021, "Scaling Deep Contrastive Learning Batch Size under Memory Limited Setup":

1. Each micro-batch but the rank's first runs forward, and only its outputs are kept.
2. The first runs forward, joins those and the other ranks' outputs to its own, computes the loss
   and its gradient for every output, and runs backward.
3. The others run forward again, with the same dropout, and backward from their part of that
   gradient.

So every rank joins the exchange once, however many micro-batches it has, and a rank with only one
computes nothing twice.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from trainer.distributed.ranks import Ranks
from trainer.machine.quiet import tf
from trainer.nn.encoder import Encoder
from trainer.nn.gradients import custom_gradient
from trainer.nn.inputs import Feed
from trainer.nn.outside import outside, with_rows_of
from trainer.tasks.base import BatchLossTask, GlobalBatch


class GradientCache:
    """Give `terms` to the model's backward pass, which then builds these tensors."""

    outputs: tf.Tensor  # [rows, width] of the micro-batch
    gradients: tf.Tensor  # [rows, width] for the outputs of the global batch
    loss: tf.Tensor  # of the global batch on rank 0, and zero on the others

    def __init__(self, task: BatchLossTask, ranks: Ranks, sample: GlobalBatch) -> None:
        placeholder = tf.compat.v1.placeholder
        self._task, self._ranks = task, ranks
        self._rows = placeholder(tf.int32, [], "global_rows")
        self._slots = placeholder(tf.int64, [None], "slots")
        self._kept = placeholder(tf.float32, [None, None], "kept_outputs")
        self._places = placeholder(tf.int64, [None], "output_places")  # of `outputs`, then `_kept`
        self._targets = {
            name: placeholder(values.dtype, [None] * values.ndim, f"batch_{name}")
            for name, values in sample.targets.items()
        }

    def terms(self, encoder: Encoder) -> tf.Tensor:
        """A stand-in for the terms of a loss, whose gradient is that of the task's `batch_loss`."""

        @custom_gradient
        def through_batch_loss(outputs: tf.Tensor) -> Any:
            return outputs, lambda scale: scale * with_rows_of(outputs, self._gradient())

        self.outputs = self._task.infer(encoder)
        return through_batch_loss(self.outputs)

    def feed_first(
        self, batch: GlobalBatch, slots: Sequence[np.ndarray], kept: list[np.ndarray], idle: bool
    ) -> Feed:
        """`slots` are of all micro-batches, and `kept` has the outputs of all but the first."""
        places = np.concatenate(slots)
        return {
            self._rows: len(batch.lengths),
            self._slots: slots[0],
            self._kept: np.concatenate([self._zeros(0), *kept]),
            self._places: np.full_like(places, -1) if idle else places,  # The sum drops -1.
            **{self._targets[name]: values for name, values in batch.targets.items()},
        }

    def feed_later(self, gradients: np.ndarray) -> Feed:
        """A micro-batch's part of `gradients`. With it, neither the exchange nor the loss runs."""
        return {self._own: gradients, self.loss: np.float32(0)}

    def feed_nothing(self, rows: int) -> Feed:
        return self.feed_later(self._zeros(rows))

    def _zeros(self, rows: int) -> np.ndarray:
        return np.zeros((rows, self.outputs.shape[1]), np.float32)

    def _gradient(self) -> tf.Tensor:
        """Built during the backward pass, so that TensorFlow does not differentiate it in turn."""
        with outside():
            real, width = tf.size(self._slots), self.outputs.shape[1]
            mine = tf.concat([self.outputs[:real], self._kept], 0)
            placed = tf.math.unsorted_segment_sum(mine, self._places, self._rows)
            every = self._ranks.summed(placed, "outputs")
            every.set_shape([None, width])
            loss, self.gradients = self._task.batch_loss(every, self._targets)
            self.loss = tf.reshape(loss * float(self._ranks.rank == 0), [])
            self._own = tf.gather(self.gradients, self._slots)
            filler = tf.shape(self.outputs)[0] - tf.shape(self._own)[0]
            return tf.ensure_shape(tf.pad(self._own, [[0, filler], [0, 0]]), [None, width])
