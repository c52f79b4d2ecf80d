"""BERT's AdamW: decoupled decay, a clip by the global norm, and no bias correction unless asked.

LAMB (You et al. 2020) is the same update with each matrix's rate multiplied by a trust ratio, so it
is one more pass before the update, which changes nothing.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from trainer.machine.quiet import tf
from trainer.nn.compiled.program import Program
from trainer.nn.fused import kernels
from trainer.nn.inputs import Feed
from trainer.nn.parameters import Parameter, variable
from trainer.nn.tuning import Tuning
from trainer.nn.weight import Group, Weight
from trainer.training.settings import OptimiserSettings

BETA_1, BETA_2 = 0.9, 0.999
Gradients = Mapping[Parameter, tf.Tensor]
Agreed = Callable[[tf.Tensor], tf.Tensor]


def learning_rate(settings: OptimiserSettings, step: int, steps: int) -> float:
    """Linear warm-up to the peak, and then --schedule. No step has a rate of zero."""
    warmup = int(settings.warmup * steps)
    if step <= warmup:
        return settings.learning_rate * (step / warmup)
    left = (steps - step + 1) / (steps - warmup)
    fractions = {"linear": left, "cosine": math.sin(left * math.pi / 2) ** 2, "constant": 1.0}
    return settings.learning_rate * fractions[settings.schedule]


def optimiser_class(tuning: Tuning) -> type[AdamW]:
    return CompiledAdamW if tuning.xla else FusedAdamW if tuning.fused else AdamW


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

    The parameter in `rows` is the word table, whose gradient is of those rows alone. `agreed` makes
    norms the same on all ranks, whose own sums might round differently.
    """

    def __init__(
        self,
        settings: OptimiserSettings,
        gradients: Gradients,
        rows: Mapping[Parameter, tf.Tensor] = {},
        agreed: Agreed = tf.identity,
    ) -> None:
        self._settings, self._rows = settings, rows
        self.trained = list(gradients)
        self.moments = {
            name: {p: variable(f"{name}/{p.weights[0].name}", p.value.shape) for p in gradients}
            for name in ("adam_m", "adam_v")
        }
        self._weights = [weight for parameter in self.trained for weight in parameter.weights]
        self._layers = max(weight.depth or 0 for weight in self._weights)
        # The rate, epsilon, the decay and the loss scale.
        self._schedule = tf.compat.v1.placeholder(tf.float32, [4], "schedule")

        # As in its authors' code, LAMB leaves the rate of biases and layer norms alone.
        self._adapted = [w for w in self._weights if w.decay and settings.optimizer == "lamb"]
        self.trust: list[tf.Tensor] = []  # for LAMB, one tensor with a ratio for each of those
        self._own_trust: list[tf.Tensor] = []  # the same, before the ranks have agreed
        # The bias correction, and the norm of the word rows that are outside the graph.
        self._for_lamb = tf.compat.v1.placeholder(tf.float32, [2], "for_lamb")
        self._zero = tf.constant(0.0)
        self._build(gradients, agreed)

    def feed(self, rate: float, update: int, loss_scale: float, idle_norm: float = 0.0) -> Feed:
        """`update` counts the updates that were not skipped, this one included."""
        settings, first, second = self._settings, 1.0, 1.0
        if settings.bias_correction:
            first, second = 1 - BETA_1**update, math.sqrt(1 - BETA_2**update)
        epsilon, decay = settings.adam_epsilon * second, rate * settings.weight_decay
        feed: Feed = {self._schedule: [rate * second / first, epsilon, decay, loss_scale]}
        return feed | {self._for_lamb: [second / first, idle_norm]} if self._adapted else feed

    def idle_decay(self, rate: float, trust: Sequence[np.ndarray]) -> float:
        """The share that an update took from the word rows outside the graph, given its `trust`."""
        decay = rate * self._settings.weight_decay * self._depth_ratio(0)
        for table in self._rows:
            if table.weights[0] in self._adapted:
                decay *= float(trust[0][self._adapted.index(table.weights[0])])
        return decay

    def rehearsal(self) -> tuple[list[tf.Tensor | tf.Operation], Feed]:
        """What to fetch and feed for a skipped update, in which the ranks exchange no norm."""
        feed = self.feed(0.0, 1, 1.0) | {self.norm: np.nan}
        feed |= {ratios: np.ones(len(self._adapted)) for ratios in self.trust}
        return [self.squares, *self._own_trust, self.update], feed

    def _build(self, gradients: Gradients, agreed: Agreed) -> None:
        self.squares, norm = self._norm(self._schedule, *gradients.values())
        self.norm = agreed(norm)
        scalars = self._scalars(self._schedule, self.norm)
        if self._adapted:
            tensors = {p: self._tensors(p, gradient) for p, gradient in gradients.items()}
            self._own_trust = [self._trust_ratios(tensors, scalars, self._for_lamb)]
            self.trust = list(map(agreed, self._own_trust))
        rates, updates = self._rates(scalars, self.trust), []
        for parameter, gradient in gradients.items():
            first, *others = parameter.weights  # The plain graph stacks only weights of one kind.
            if others and first in self._adapted:  # Each has its own rate, which no kernel takes.
                results = _updated(parameter, tensors[parameter], scalars, rates)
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
        moments = (each[parameter].read_value() for each in self.moments.values())
        return _Tensors(parameter.value, *moments, self._dense(parameter, gradient))  # type: ignore[call-arg]

    def _norm(self, schedule: tf.Tensor, *gradients: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Each gradient's sum of squares, and the global norm."""
        squares = self._squares(gradients)
        # Without `abs`, XLA merges the two sums and reads every gradient a second time.
        return squares, tf.sqrt(tf.reduce_sum(tf.abs(squares))) / schedule[3]

    def _squares(self, gradients: Sequence[tf.Tensor]) -> tf.Tensor:
        return 2 * tf.stack([tf.nn.l2_loss(gradient) for gradient in gradients])

    def _scalars(self, schedule: tf.Tensor, norm: tf.Tensor) -> Scalars:
        rate, epsilon, decay, loss_scale = tf.unstack(schedule)
        limit = self._settings.clip_norm
        clip = limit / tf.maximum(norm, limit) if limit else 1.0
        # A skipped step is an update with the second values, which needs no branch in the graph.
        pairs = (clip / loss_scale, 0.0), (rate, 0.0), (decay, 0.0), (BETA_1, 1.0), (BETA_2, 1.0)
        finite = tf.math.is_finite(norm)
        return Scalars(*(tf.where(finite, *pair) for pair in pairs), epsilon)  # type: ignore[call-arg]

    def _rates(self, scalars: Scalars, trust: Sequence[tf.Tensor]) -> _Rates:
        """Weights with the same rate get the same tensor."""
        settings, peak = self._settings, self._settings.learning_rate
        ratios = dict(zip(self._adapted, tf.unstack(trust[0]), strict=True)) if trust else {}

        @functools.cache
        def scaled(group: Group, ratio: float) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
            ratio *= (settings.head_learning_rate or peak) / peak if group is Group.HEAD else 1.0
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

    def _trust_ratios(
        self, tensors: Mapping[Parameter, _Tensors], scalars: Scalars, for_lamb: tf.Tensor
    ) -> tf.Tensor:
        """For each matrix, its norm divided by that of its step; or 1 if either is zero."""
        (correction, idle), decay, squares = tf.unstack(for_lamb), self._settings.weight_decay, []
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
        if parameter not in self._rows:
            return gradient
        count = parameter.value.shape[0]
        return tf.math.unsorted_segment_sum(gradient, self._rows[parameter], count)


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
    """The same in two programs: the norm, and then one pass over each variable and its moments.

    LAMB's trust ratios are a third, between them.
    """

    def _build(self, gradients: Gradients, agreed: Agreed) -> None:
        dense = {f"gradient_{n}": self._dense(*pair) for n, pair in enumerate(gradients.items())}
        given = {"schedule": self._schedule} | dense
        self.squares, norm = _call("norm", self._norm, given).outputs
        self.norm = agreed(norm)
        state = {
            f"{name}_{n}": each
            for n, p in enumerate(self.trained)
            for name, each in zip(("weights", *self.moments), self._variables(p), strict=True)
        }
        given = state | {"norm": self.norm} | given
        if self._adapted:
            self._own_trust = _call("trust", self._trust, given | {"lamb": self._for_lamb}).outputs
            self.trust = list(map(agreed, self._own_trust))
            given |= {"trust": self.trust[0]}
        self.update = _call("update", self._update, given, len(state))

    def _squares(self, gradients: Sequence[tf.Tensor]) -> tf.Tensor:
        """Neighbours of one shape, as the layers' are, share their kernels."""
        alike = (list(run) for _, run in itertools.groupby(gradients, lambda g: g.shape))
        stacks = (tf.reshape(tf.stack(run), [len(run), -1]) for run in alike)
        return tf.concat([tf.reduce_sum(tf.square(stack), axis=1) for stack in stacks], 0)

    def _trust(self, *arguments: tf.Tensor) -> list[tf.Tensor]:
        tensors, scalars, (for_lamb,) = self._unpacked(arguments)
        return [self._trust_ratios(tensors, scalars, for_lamb)]

    def _update(self, *arguments: tf.Tensor) -> list[tf.Tensor]:
        tensors, scalars, trust = self._unpacked(arguments)
        rates = self._rates(scalars, trust)
        return [x for pair in tensors.items() for x in _updated(*pair, scalars, rates)]

    def _unpacked(
        self, arguments: Sequence[tf.Tensor]
    ) -> tuple[dict[Parameter, _Tensors], Scalars, list[tf.Tensor]]:
        """A program's arguments: each variable's tensors, the scalars, and any that follow."""
        count = len(self.trained)
        norm, schedule, *rest = arguments[3 * count :]
        tensors = {
            p: _Tensors(*arguments[3 * n : 3 * n + 3], rest[n])  # type: ignore[call-arg]
            for n, p in enumerate(self.trained)
        }
        return tensors, self._scalars(schedule, norm), rest[count:]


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


def _call(
    name: str,
    body: Callable[..., Sequence[tf.Tensor]],
    arguments: Mapping[str, tf.Tensor | tf.Variable],
    updates: int = 0,
) -> tf.Operation:
    specs = {key: tf.TensorSpec(x.shape, tf.float32) for key, x in arguments.items()}
    return Program(name, body, specs, updates)(arguments).op
