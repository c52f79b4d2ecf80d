"""BERT's AdamW: decoupled decay, a clip by the global norm, and no bias correction unless asked.

LAMB (You et al. 2020) is the same update with each matrix's rate multiplied by a trust ratio, so it
is one more pass before the update, which changes nothing.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from trainer.machine.quiet import tf
from trainer.nn.fused import kernels
from trainer.nn.inputs import Feed
from trainer.nn.parameters import Parameter, variable
from trainer.nn.weight import Group, Weight
from trainer.training.settings import OptimiserSettings

BETA_1, BETA_2 = 0.9, 0.999
T = TypeVar("T")
Gradients = Mapping[Parameter, tf.Tensor]


def learning_rate(settings: OptimiserSettings, step: int, steps: int) -> float:
    """Linear warm-up to the peak, and then --schedule. No step has a rate of zero."""
    warmup = int(settings.warmup * steps)
    if step <= warmup:
        return settings.peak_rate * (step / warmup)
    left = (steps - step + 1) / (steps - warmup)
    fractions = {"linear": left, "cosine": math.sin(left * math.pi / 2) ** 2, "constant": 1.0}
    return settings.peak_rate * fractions[settings.schedule]


class Schedule(NamedTuple, Generic[T]):
    """The numbers that the host gives an update. None is built into a compiled program."""

    rate: T
    epsilon: T
    decay: T
    head_ratio: T  # of the head's rate to the encoder's
    loss_scale: T
    correction: T  # LAMB's bias correction
    idle_norm: T  # for LAMB, the norm of the word rows that are outside the graph


class Scalars(NamedTuple):
    """The numbers of one update."""

    factor: tf.Tensor  # for the gradients: the clip, divided by the loss scale
    rate: tf.Tensor
    decay: tf.Tensor
    beta_1: tf.Tensor
    beta_2: tf.Tensor
    epsilon: tf.Tensor


class _Rates(NamedTuple):
    """For each weight, its learning rate, and what the decay leaves of it if it decays."""

    rate: dict[Weight, tf.Tensor]
    kept: dict[Weight, tf.Tensor]


class AdamW:
    """Clips and applies `gradients`. If one is not finite, the update changes nothing.

    The parameter in `rows` is the word table, whose gradient is of those rows alone, or with None
    of all. Without a `schedule`, it is fed.

    Each rank computes the norms itself, so that none waits for a collective. Unlike devices may
    round them differently. That is not fed back, as all apply the same gradients.
    """

    def __init__(
        self,
        settings: OptimiserSettings,
        gradients: Gradients,
        rows: Mapping[Parameter, tf.Tensor | None] = {},
        schedule: Schedule[tf.Tensor] | None = None,
    ) -> None:
        self._settings, self._rows = settings, rows
        self.trained = list(gradients)
        self.moments = {
            name: {p: variable(f"{name}/{p.weights[0].name}", p.value.shape) for p in gradients}
            for name in ("adam_m", "adam_v")
        }
        self._weights = [weight for parameter in self.trained for weight in parameter.weights]
        self._layers = max(weight.depth or 0 for weight in self._weights)
        self._fed = tf.compat.v1.placeholder(tf.float32, [len(Schedule._fields)], "schedule")
        self._schedule = schedule or Schedule(*tf.unstack(self._fed))

        # As in its authors' code, LAMB leaves the rate of biases and layer norms alone.
        self._adapted = [w for w in self._weights if w.decay and settings.optimizer == "lamb"]
        self.trust: list[tf.Tensor] = []  # for LAMB, one tensor with a ratio for each of those
        self._zero = tf.constant(0.0)
        self._read: dict[Parameter, _Tensors] = {}
        self.squares = self._squares(list(gradients.values()))
        # Without `abs`, XLA merges the two sums and reads every gradient a second time.
        self.norm = tf.sqrt(tf.reduce_sum(tf.abs(self.squares))) / self._schedule.loss_scale
        scalars = self._scalars()
        if self._adapted:
            tensors = {p: self._tensors(p, gradient) for p, gradient in gradients.items()}
            self.trust = [self._trust_ratios(tensors, scalars)]
        self._build(gradients, scalars, self._rates(scalars))

    def schedule(
        self, rate: float, update: int, loss_scale: float, idle_norm: float = 0.0
    ) -> Schedule[float]:
        """`update` counts the updates that were not skipped, this one included."""
        settings, first, second = self._settings, 1.0, 1.0
        if settings.bias_correction:
            first, second = 1 - BETA_1**update, math.sqrt(1 - BETA_2**update)
        peak = settings.peak_rate
        return Schedule(
            rate * second / first,
            settings.adam_epsilon * second,
            rate * settings.weight_decay,
            (settings.head_learning_rate or peak) / peak,
            loss_scale,
            second / first,
            idle_norm,
        )

    def feed(self, rate: float, update: int, loss_scale: float, idle_norm: float = 0.0) -> Feed:
        return {self._fed: self.schedule(rate, update, loss_scale, idle_norm)}

    def idle_decay(self, rate: float, trust: Sequence[np.ndarray]) -> float:
        """The share that an update took from the word rows outside the graph, given its `trust`."""
        decay = rate * self._settings.weight_decay * self._depth_ratio(0)
        for table in self._rows:
            if table.weights[0] in self._adapted:
                decay *= float(trust[0][self._adapted.index(table.weights[0])])
        return decay

    def _build(self, gradients: Gradients, scalars: Scalars, rates: _Rates) -> None:
        updates = []
        for parameter, gradient in gradients.items():
            first, *others = parameter.weights  # The plain graph stacks only weights of one kind.
            if others and first in self._adapted:  # Each has its own rate, which no kernel takes.
                results = _updated(parameter, self._tensors(parameter, gradient), scalars, rates)
                pairs = zip(self._variables(parameter), results, strict=True)
                updates += [each.assign(result, read_value=False) for each, result in pairs]
            else:
                rate, kept = rates.rate[first], rates.kept.get(first)
                updates.append(self._apply(parameter, gradient, scalars, rate, kept))
        self.update = tf.group(updates)

    def _apply(
        self,
        parameter: Parameter,
        gradient: tf.Tensor,
        scalars: Scalars,
        rate: tf.Tensor,
        kept: tf.Tensor | None,
    ) -> tf.Operation:
        """Update one variable from its unscaled gradient. `kept` is None if it does not decay."""
        gradient = self._dense(parameter, tf.raw_ops.MulNoNan(x=gradient, y=scalars.factor))
        weights, m, v = self._variables(parameter)
        decayed = [] if kept is None else [weights.assign(parameter.value * kept, read_value=False)]
        with tf.control_dependencies(decayed):
            # With both powers at zero, this kernel is Adam without bias correction.
            return tf.raw_ops.ResourceApplyAdam(
                var=weights.handle,
                m=m.handle,
                v=v.handle,
                beta1_power=self._zero,
                beta2_power=self._zero,
                lr=rate,
                beta1=scalars.beta_1,
                beta2=scalars.beta_2,
                epsilon=scalars.epsilon,
                grad=gradient,
            )

    def _variables(self, parameter: Parameter) -> list[tf.Variable]:
        return [parameter.variable, *(each[parameter] for each in self.moments.values())]

    def _tensors(self, parameter: Parameter, gradient: tf.Tensor) -> _Tensors:
        """Each is read only once: a second read might come after the update has written it."""
        if parameter not in self._read:
            m, v = (each[parameter].read_value() for each in self.moments.values())
            self._read[parameter] = _Tensors(
                parameter.value, m, v, self._dense(parameter, gradient)
            )
        return self._read[parameter]

    def _squares(self, gradients: Sequence[tf.Tensor]) -> tf.Tensor:
        """Each gradient's sum of squares."""
        return 2 * tf.stack([tf.nn.l2_loss(gradient) for gradient in gradients])

    def _scalars(self) -> Scalars:
        rate, epsilon, decay, _, loss_scale, *_ = self._schedule
        norm, limit = self.norm, self._settings.clip_norm
        clip = limit / tf.maximum(norm, limit) if limit else 1.0
        # A skipped step is an update with the second values, which needs no branch in the graph.
        pairs = (clip / loss_scale, 0.0), (rate, 0.0), (decay, 0.0), (BETA_1, 1.0), (BETA_2, 1.0)
        finite = tf.math.is_finite(norm)
        return Scalars(*(tf.where(finite, *pair) for pair in pairs), epsilon)  # type: ignore[call-arg]

    def _rates(self, scalars: Scalars) -> _Rates:
        """Weights with the same rate get the same tensor."""
        settings, trust = self._settings, self.trust
        ratios = dict(zip(self._adapted, tf.unstack(trust[0]), strict=True)) if trust else {}

        @functools.cache
        def scaled(group: Group, ratio: float) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
            ratio *= self._schedule.head_ratio if group is Group.HEAD else 1.0
            decay = scalars.decay * ratio
            return scalars.rate * ratio, decay, 1 - decay

        rates = _Rates({}, {})
        for weight in self._weights:
            rate, decay, kept = scaled(weight.group, self._depth_ratio(weight.depth))
            if weight in ratios:
                rate, kept = rate * ratios[weight], 1 - decay * ratios[weight]
            rates.rate[weight] = rate
            if weight.decay and settings.weight_decay > 0:
                rates.kept[weight] = kept
        return rates

    def _depth_ratio(self, depth: int | None) -> float:
        """What --layer-decay leaves of the learning rate."""
        return 1.0 if depth is None else self._settings.layer_decay ** (self._layers + 1 - depth)

    def _trust_ratios(self, tensors: Mapping[Parameter, _Tensors], scalars: Scalars) -> tf.Tensor:
        """For each matrix, its norm divided by that of its step; or 1 if either is zero."""
        (*_, correction, idle), decay, squares = self._schedule, self._settings.weight_decay, []
        for parameter, given in tensors.items():
            m, v = _moments(given, scalars)
            step = correction * m / (tf.sqrt(v) + scalars.epsilon) + decay * given.weights
            sizes = [weight.size for weight in parameter.weights]
            parts = (tf.split(tf.reshape(x, [-1]), sizes) for x in (given.weights, step))
            outside = tf.stack([idle, decay * idle]) ** 2 if parameter in self._rows else 0.0
            for weight, *pair in zip(parameter.weights, *parts, strict=True):
                if weight in self._adapted:
                    squares.append(2 * tf.stack(list(map(tf.nn.l2_loss, pair))) + outside)
        norms, steps = tf.unstack(tf.sqrt(tf.stack(squares)), axis=1)
        return tf.where(tf.minimum(norms, steps) > 0, norms / steps, 1.0)

    def _dense(self, parameter: Parameter, gradient: tf.Tensor) -> tf.Tensor:
        if (rows := self._rows.get(parameter)) is None:
            return gradient
        return tf.math.unsorted_segment_sum(gradient, rows, parameter.value.shape[0])


class FusedAdamW(AdamW):
    """The same with one fused CPU kernel, and so one pass, for each variable."""

    def _apply(
        self,
        parameter: Parameter,
        gradient: tf.Tensor,
        scalars: Scalars,
        rate: tf.Tensor,
        kept: tf.Tensor | None,
    ) -> tf.Operation:
        return kernels().trainer_adam(
            *(each.handle for each in self._variables(parameter)),
            self._dense(parameter, gradient),
            factor=scalars.factor,
            rate=rate,
            kept=1.0 if kept is None else kept,
            beta_1=scalars.beta_1,
            beta_2=scalars.beta_2,
            epsilon=scalars.epsilon,
        )


class CompiledAdamW(AdamW):
    """The same from elementwise ops, which XLA fuses into one pass for each variable."""

    def _build(self, gradients: Gradients, scalars: Scalars, rates: _Rates) -> None:
        self.values: dict[tf.Variable, tf.Tensor] = {}  # after the update
        for parameter, gradient in gradients.items():
            results = _updated(parameter, self._tensors(parameter, gradient), scalars, rates)
            self.values.update(zip(self._variables(parameter), results, strict=True))
        self.update = tf.group([v.assign(x, read_value=False) for v, x in self.values.items()])
        kept = (rates.kept.get(table.weights[0], 1.0) for table in self._rows if table in gradients)
        self.idle_kept = next(kept, 1.0)  # the share that it leaves of a word row with no gradient

    def _squares(self, gradients: Sequence[tf.Tensor]) -> tf.Tensor:
        """Gradients of one shape, as the layers' are, share their kernels."""
        alike = defaultdict(list)
        for gradient in gradients:
            alike[tuple(gradient.shape)].append(gradient)
        found: dict[tf.Tensor, tf.Tensor] = {}
        for group in alike.values():
            stack = tf.reshape(tf.stack(group), [len(group), -1])
            found.update(zip(group, tf.unstack(tf.reduce_sum(tf.square(stack), 1)), strict=True))
        return tf.stack([found[gradient] for gradient in gradients])


class _Tensors(NamedTuple):
    """What the update of one variable reads."""

    weights: tf.Tensor
    m: tf.Tensor
    v: tf.Tensor
    gradient: tf.Tensor


def _moments(given: _Tensors, scalars: Scalars) -> tuple[tf.Tensor, tf.Tensor]:
    gradient = tf.where(tf.equal(scalars.factor, 0), 0.0, given.gradient * scalars.factor)
    m = given.m + (gradient - given.m) * (1 - scalars.beta_1)
    return m, given.v + (tf.square(gradient) - given.v) * (1 - scalars.beta_2)


def _updated(
    parameter: Parameter, given: _Tensors, scalars: Scalars, rates: _Rates
) -> list[tf.Tensor]:
    """A variable's weights and moments after the update."""
    one = tf.constant(1.0)
    rate = _by_weight(parameter, rates.rate.__getitem__)
    kept = _by_weight(parameter, lambda weight: rates.kept.get(weight, one))
    m, v = _moments(given, scalars)
    return [given.weights * kept - m * rate / (tf.sqrt(v) + scalars.epsilon), m, v]


def _by_weight(parameter: Parameter, value: Callable[[Weight], tf.Tensor]) -> tf.Tensor:
    """For each element of a variable, the scalar of its weight. XLA never stores this."""
    runs = [list(run) for _, run in itertools.groupby(parameter.weights, lambda w: id(value(w)))]
    if len(runs) == 1:
        return value(runs[0][0])
    flat = tf.concat([tf.fill([sum(w.size for w in run)], value(run[0])) for run in runs], 0)
    return tf.reshape(flat, parameter.value.shape)
