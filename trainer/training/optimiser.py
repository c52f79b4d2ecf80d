"""BERT's AdamW: decoupled decay, a clip by the global norm, and no bias correction unless asked."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from trainer.machine.quiet import tf
from trainer.nn.inputs import Feed
from trainer.nn.parameters import Parameter, variable
from trainer.training.accumulator import Accumulator
from trainer.training.settings import OptimiserSettings

BETA_1, BETA_2 = 0.9, 0.999
Pairs = Sequence[tuple[tf.Tensor, tf.Variable]]


def learning_rate(settings: OptimiserSettings, step: int, steps: int) -> float:
    """Linear warm-up to the peak, then linear decay. No step has a rate of zero."""
    warmup = int(settings.warmup * steps)
    share = step / warmup if step <= warmup else (steps - step + 1) / (steps - warmup)
    return settings.learning_rate * share


class AdamW(tf.compat.v1.train.Optimizer):
    """Horovod sums what `compute_gradients` returns, so the clip follows the reduction.

    `gathered` has, for a parameter of which a step uses few rows, those rows and their numbers.
    Its gradient is taken, accumulated and exchanged for those rows alone.
    """

    def __init__(
        self,
        settings: OptimiserSettings,
        trained: Sequence[Parameter],
        gathered: Mapping[Parameter, tuple[tf.Tensor, tf.Tensor]] = {},
    ) -> None:
        super().__init__(use_locking=False, name="AdamW")
        self._settings, self._gathered = settings, gathered
        self.trained = list(trained)
        self.moments = {
            name: {p: variable(f"{name}/{p.names[0]}", p.value.shape.as_list()) for p in trained}
            for name in ("adam_m", "adam_v")
        }
        self._rate, self._epsilon, self._decay, self._loss_scale = (
            tf.compat.v1.placeholder(tf.float32, [], name)
            for name in ("rate", "epsilon", "decay", "loss_scale")
        )

    def feed(self, rate: float, update: int, loss_scale: float) -> Feed:
        """`update` counts the updates that were not skipped, this one included."""
        first = second = 1.0
        if self._settings.bias_correction:
            first, second = 1 - BETA_1**update, math.sqrt(1 - BETA_2**update)
        return {
            self._rate: rate * second / first,
            self._epsilon: self._settings.adam_epsilon * second,
            self._decay: rate * self._settings.weight_decay,
            self._loss_scale: loss_scale,
        }

    def compute_gradients(self, loss: tf.Tensor) -> Pairs:
        """This rank's gradients, plus those of the step's earlier pieces."""
        sources = [self._gathered.get(p, (p.value,))[0] for p in self.trained]
        self.accumulator = Accumulator(map(tf.convert_to_tensor, tf.gradients(loss, sources)))
        variables = [parameter.variable for parameter in self.trained]
        return list(zip(self.accumulator.totals, variables, strict=True))

    def apply_gradients(self, pairs: Pairs, agreed: Any = tf.identity) -> tf.Operation:
        """Clip and update; with a gradient that is not finite, change nothing.

        `agreed` makes the norm the same on all ranks, whose own sums might round differently.
        """
        gradients = [gradient for gradient, _ in pairs]
        self.squares = 2 * tf.stack([tf.nn.l2_loss(gradient) for gradient in gradients])
        self.norm = agreed(tf.sqrt(tf.reduce_sum(self.squares)) / self._loss_scale)
        finite = tf.math.is_finite(self.norm)
        limit = self._settings.clip_norm
        clip = limit / tf.maximum(self.norm, limit) if limit else 1.0
        # A skipped step is an update with these values, which needs no branch in the graph.
        factor, rate, decay, beta_1, beta_2 = (
            tf.where(finite, usual, skipping)
            for usual, skipping in (
                (clip / self._loss_scale, 0.0),
                (self._rate, 0.0),
                (self._decay, 0.0),
                (BETA_1, 1.0),
                (BETA_2, 1.0),
            )
        )
        peak = self._settings.learning_rate
        ratio = (self._settings.head_learning_rate or peak) / peak
        for_bert, for_head = (rate, 1 - decay), (rate * ratio, 1 - decay * ratio)
        zero, updates = tf.constant(0.0), []
        for parameter, gradient in zip(self.trained, gradients, strict=True):
            rate, kept = for_bert if parameter.names[0].startswith("bert.") else for_head
            gradient = tf.raw_ops.MulNoNan(x=gradient, y=factor)
            if parameter in self._gathered:
                numbers = self._gathered[parameter][1][:, None]
                gradient = tf.scatter_nd(numbers, gradient, parameter.value.shape.as_list())
            with tf.control_dependencies(self._decayed(parameter, kept)):
                # With both powers at zero, this kernel is Adam without bias correction.
                update = tf.raw_ops.ResourceApplyAdam(
                    var=parameter.variable.handle,
                    m=self.moments["adam_m"][parameter].handle,
                    v=self.moments["adam_v"][parameter].handle,
                    beta1_power=zero,
                    beta2_power=zero,
                    lr=rate,
                    beta1=beta_1,
                    beta2=beta_2,
                    epsilon=self._epsilon,
                    grad=gradient,
                )
            updates.append(update)
        return tf.group(updates)

    def _decayed(self, parameter: Parameter, kept: tf.Tensor) -> list[tf.Operation]:
        name = parameter.names[0]
        if not self._settings.weight_decay or name.endswith("bias") or "LayerNorm" in name:
            return []
        return [parameter.variable.assign(parameter.value * kept, read_value=False)]
