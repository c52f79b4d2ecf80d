"""Sums gradients over the pieces of a step, so that the ranks exchange them only once."""

from __future__ import annotations

from collections.abc import Iterable

from trainer.machine.quiet import tf


class Accumulator:
    """Run `first` for the first piece and `later` for others but the last, which uses `totals`.

    The sums take no memory until a step has more than one piece. Each rank decides for itself
    how many pieces it needs: `totals` are the same tensors either way, so the collectives match.
    """

    def __init__(self, gradients: Iterable[tf.Tensor]) -> None:
        self.has_earlier = tf.compat.v1.placeholder(tf.bool, [], "has_earlier")
        pairs = [
            (tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=None, shared_name=f"sum_{n}"), each)
            for n, each in enumerate(gradients)
        ]
        self.first = tf.group([tf.raw_ops.AssignVariableOp(resource=s, value=g) for s, g in pairs])
        self.later = tf.group(
            [tf.raw_ops.AssignAddVariableOp(resource=s, value=g) for s, g in pairs]
        )
        self.totals = [self._total(*pair) for pair in pairs]

    def _total(self, earlier: tf.Tensor, gradient: tf.Tensor) -> tf.Tensor:
        # One switch for each gradient, so that none waits for the others.
        alone, added = tf.raw_ops.Switch(data=gradient, pred=self.has_earlier)
        _, handle = tf.raw_ops.Switch(data=earlier, pred=self.has_earlier)
        added += tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.float32)
        total = tf.raw_ops.Merge(inputs=[alone, added]).output
        total.set_shape(gradient.shape)
        return total
