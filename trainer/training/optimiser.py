"""BERT's AdamW: decoupled decay, a clip by the global norm, and no bias correction unless asked."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from trainer.machine.quiet import tf
from trainer.nn.compiled.program import Program
from trainer.nn.inputs import Feed
from trainer.nn.parameters import Parameter, variable
from trainer.nn.weight import Group, Weight
from trainer.training.settings import OptimiserSettings

BETA_1, BETA_2 = 0.9, 0.999
Gradients = Mapping[Parameter, tf.Tensor]


def learning_rate(settings: OptimiserSettings, step: int, steps: int) -> float:
    """Linear warm-up to the peak, then linear decay. No step has a rate of zero."""
    warmup = int(settings.warmup * steps)
    fraction = step / warmup if step <= warmup else (steps - step + 1) / (steps - warmup)
    return settings.learning_rate * fraction


class _Scalars(NamedTuple):
    """The numbers of one update."""

    factor: tf.Tensor  # for the gradients: the clip, divided by the loss scale
    rate: tf.Tensor
    decay: tf.Tensor
    beta_1: tf.Tensor
    beta_2: tf.Tensor
    epsilon: tf.Tensor


class AdamW:
    """Clips and applies `gradients`. If one is not finite, the update changes nothing.

    For a parameter in `rows`, the gradient is of those rows alone. `agreed` makes the norm the same
    on all ranks, whose own sums might round differently.
    """

    def __init__(
        self,
        settings: OptimiserSettings,
        gradients: Gradients,
        rows: Mapping[Parameter, tf.Tensor] = {},
        agreed: Callable[[tf.Tensor], tf.Tensor] = tf.identity,
    ) -> None:
        self._settings, self._rows = settings, rows
        self.trained = list(gradients)
        self.moments = {
            name: {p: variable(f"{name}/{p.weights[0].name}", p.value.shape) for p in gradients}
            for name in ("adam_m", "adam_v")
        }
        # The rate, epsilon, the decay and the loss scale.
        self._schedule = tf.compat.v1.placeholder(tf.float32, [4], "schedule")
        self._build(gradients, agreed)

    def feed(self, rate: float, update: int, loss_scale: float) -> Feed:
        """`update` counts the updates that were not skipped, this one included."""
        settings, first, second = self._settings, 1.0, 1.0
        if settings.bias_correction:
            first, second = 1 - BETA_1**update, math.sqrt(1 - BETA_2**update)
        epsilon, decay = settings.adam_epsilon * second, rate * settings.weight_decay
        return {self._schedule: [rate * second / first, epsilon, decay, loss_scale]}

    def _build(self, gradients: Gradients, agreed: Callable[[tf.Tensor], tf.Tensor]) -> None:
        self.squares, norm = self._norm(self._schedule, *gradients.values())
        self.norm = agreed(norm)
        scalars = self._scalars(self._schedule, self.norm)
        rates = {group: self._rates(group, scalars) for group in Group}
        zero, updates = tf.constant(0.0), []
        for parameter, gradient in gradients.items():
            declared = parameter.weights[0]  # The plain graph stacks only weights of one kind.
            rate, kept = rates[declared.group]
            gradient = self._dense(parameter, tf.raw_ops.MulNoNan(x=gradient, y=scalars.factor))
            decayed = []
            if self._decays(declared):
                decayed.append(parameter.variable.assign(parameter.value * kept, read_value=False))
            with tf.control_dependencies(decayed):
                # With both powers at zero, this kernel is Adam without bias correction.
                update = tf.raw_ops.ResourceApplyAdam(
                    var=parameter.variable.handle,
                    m=self.moments["adam_m"][parameter].handle,
                    v=self.moments["adam_v"][parameter].handle,
                    beta1_power=zero,
                    beta2_power=zero,
                    lr=rate,
                    beta1=scalars.beta_1,
                    beta2=scalars.beta_2,
                    epsilon=scalars.epsilon,
                    grad=gradient,
                )
            updates.append(update)
        self.update = tf.group(updates)

    def _norm(self, schedule: tf.Tensor, *gradients: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Each gradient's sum of squares, and the global norm."""
        squares = self._squares(gradients)
        # Without `abs`, XLA merges the two sums and reads every gradient a second time.
        return squares, tf.sqrt(tf.reduce_sum(tf.abs(squares))) / schedule[3]

    def _squares(self, gradients: Sequence[tf.Tensor]) -> tf.Tensor:
        return 2 * tf.stack([tf.nn.l2_loss(gradient) for gradient in gradients])

    def _scalars(self, schedule: tf.Tensor, norm: tf.Tensor) -> _Scalars:
        rate, epsilon, decay, loss_scale = tf.unstack(schedule)
        limit = self._settings.clip_norm
        clip = limit / tf.maximum(norm, limit) if limit else 1.0
        # A skipped step is an update with the second values, which needs no branch in the graph.
        pairs = (clip / loss_scale, 0.0), (rate, 0.0), (decay, 0.0), (BETA_1, 1.0), (BETA_2, 1.0)
        finite = tf.math.is_finite(norm)
        return _Scalars(*(tf.where(finite, *pair) for pair in pairs), epsilon)  # type: ignore[call-arg]

    def _rates(self, group: Group, scalars: _Scalars) -> tuple[tf.Tensor, tf.Tensor]:
        """A group's learning rate, and what its weight decay leaves of a weight."""
        peak = self._settings.learning_rate
        ratio = (self._settings.head_learning_rate or peak) / peak if group is Group.HEAD else 1.0
        return scalars.rate * ratio, 1 - scalars.decay * ratio

    def _decays(self, weight: Weight) -> bool:
        return weight.decay and self._settings.weight_decay > 0

    def _dense(self, parameter: Parameter, gradient: tf.Tensor) -> tf.Tensor:
        if parameter not in self._rows:
            return gradient
        count = parameter.value.shape[0]
        return tf.math.unsorted_segment_sum(gradient, self._rows[parameter], count)


class CompiledAdamW(AdamW):
    """The same in two programs: the norm, and then one pass over each variable and its moments."""

    def _build(self, gradients: Gradients, agreed: Callable[[tf.Tensor], tf.Tensor]) -> None:
        dense = {f"gradient_{n}": self._dense(*pair) for n, pair in enumerate(gradients.items())}
        given = {"schedule": self._schedule} | dense
        self.squares, norm = Program("norm", self._norm, _specs(given))(given).op.outputs
        self.norm = agreed(norm)
        sets = {"weights": {p: p.variable for p in self.trained}} | self.moments
        state = {
            f"{name}_{n}": s[p] for n, p in enumerate(self.trained) for name, s in sets.items()
        }
        given = state | {"norm": self.norm} | given
        self.update = Program("update", self._updated, _specs(given), len(state))(given).op

    def _squares(self, gradients: Sequence[tf.Tensor]) -> tf.Tensor:
        """Neighbours of one shape, as the layers' are, share their kernels."""
        alike = (list(run) for _, run in itertools.groupby(gradients, lambda g: g.shape))
        stacks = (tf.reshape(tf.stack(run), [len(run), -1]) for run in alike)
        return tf.concat([tf.reduce_sum(tf.square(stack), axis=1) for stack in stacks], 0)

    def _updated(self, *arguments: tf.Tensor) -> list[tf.Tensor]:
        count = 3 * len(self.trained)
        norm, schedule, *gradients = arguments[count:]
        scalars, one, results = self._scalars(schedule, norm), tf.constant(1.0), []
        rates = {group: self._rates(group, scalars) for group in Group}
        for number, (parameter, gradient) in enumerate(zip(self.trained, gradients, strict=True)):
            weights, m, v = arguments[3 * number : 3 * number + 3]
            rate = _by_weight(parameter, lambda weight: rates[weight.group][0])
            kept = _by_weight(parameter, lambda w: rates[w.group][1] if self._decays(w) else one)
            gradient = tf.where(tf.equal(scalars.factor, 0), 0.0, gradient * scalars.factor)
            m += (gradient - m) * (1 - scalars.beta_1)
            v += (tf.square(gradient) - v) * (1 - scalars.beta_2)
            results += [weights * kept - m * rate / (tf.sqrt(v) + scalars.epsilon), m, v]
        return results


def _by_weight(parameter: Parameter, value: Callable[[Weight], tf.Tensor]) -> tf.Tensor:
    """For each element of a flat variable, the scalar of its weight. XLA never stores this."""
    runs = [list(run) for _, run in itertools.groupby(parameter.weights, lambda w: id(value(w)))]
    if len(runs) == 1:
        return value(runs[0][0])
    return tf.concat([tf.fill([sum(w.size for w in run)], value(run[0])) for run in runs], 0)


def _specs(arguments: Mapping[str, tf.Tensor | tf.Variable]) -> dict[str, tf.TensorSpec]:
    return {name: tf.TensorSpec(x.shape, tf.float32) for name, x in arguments.items()}
