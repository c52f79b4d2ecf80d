"""Gradient accumulation over a step's micro-batches, so that the ranks exchange only once."""

from __future__ import annotations

from collections.abc import Sequence

from trainer.machine.quiet import tf


class Accumulator:
    """Run `first` for the first micro-batch and `later` for the others, but `totals` for the last.

    The sums take no memory until a step has more than one micro-batch. Each rank decides for itself
    how many it needs: `totals` are the same tensors either way, so the collectives match.
    """

    def __init__(self, gradients: Sequence[tf.Tensor]) -> None:
        self.has_earlier = tf.compat.v1.placeholder(tf.bool, [], "has_earlier")
        pairs = [(_sum(number), gradient) for number, gradient in enumerate(gradients)]
        self.first = tf.group([tf.raw_ops.AssignVariableOp(resource=s, value=g) for s, g in pairs])
        self.later = tf.group(
            [tf.raw_ops.AssignAddVariableOp(resource=s, value=g) for s, g in pairs]
        )
        self.totals = [self._total(*pair) for pair in enumerate(gradients)]

    def _total(self, number: int, gradient: tf.Tensor) -> tf.Tensor:
        # One switch for each gradient, so that none waits for the others. The ops of the branch
        # that is not taken are never dispatched.
        alone, added = tf.raw_ops.Switch(data=gradient, pred=self.has_earlier)
        added = tf.identity(added)
        with tf.control_dependencies([added]):
            added += tf.raw_ops.ReadVariableOp(resource=_sum(number), dtype=tf.float32)
        total = tf.raw_ops.Merge(inputs=[alone, added]).output
        total.set_shape(gradient.shape)
        return total


def _sum(number: int) -> tf.Tensor:
    return tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=None, shared_name=f"sum_{number}")
