"""From a micro-batch's gradients to new weights: accumulate, exchange, clip and apply."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from trainer.machine.quiet import tf
from trainer.nn.compiled.buffers import Queue
from trainer.nn.compiled.plan import Plan
from trainer.nn.parameters import Parameter, variable
from trainer.training.average import Average
from trainer.training.exchange import Exchange
from trainer.training.job import Compute
from trainer.training.optimiser import AdamW, CompiledAdamW, FusedAdamW, Gradients
from trainer.training.window import Window


class Passes(NamedTuple):
    """What the forward and the backward pass give."""

    loss: tf.Tensor  # zero on a rank that has no rows
    gradients: Gradients  # in the order that they come
    rows: Mapping[Parameter, tf.Tensor]  # of the word table that the batch uses, unless it is all
    fetched: Sequence[tf.Tensor]  # what else a step may ask for


class Accumulator:
    """Sums a step's micro-batches, so that the ranks exchange only once.

    Run `first` for the first micro-batch and `later` for the others, but `totals` for the last.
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


class PlainUpdate:
    def __init__(self, job: Compute, passes: Passes) -> None:
        ranks, settings = job.ranks, job.settings.optimiser
        self.accumulator = Accumulator(list(passes.gradients.values()))
        totals = dict(zip(passes.gradients, self.accumulator.totals, strict=True))
        self.loss_scale = tf.compat.v1.placeholder(tf.float32, [], "loss_scale")
        self.exchange = exchange = Exchange(job, totals, passes.rows, self.loss_scale)
        kind = FusedAdamW if job.tuning.fused else AdamW
        self.optimiser = kind(settings, exchange.gradients, exchange.rows)
        values = exchange.values(self.optimiser.norm).items()
        self.apply = tf.group(
            self.optimiser.update, [v.assign(x, read_value=False) for v, x in values]
        )
        self.average = Average(self.optimiser.trained, settings.ema_decay)

        # The loss of earlier micro-batches, and this rank's requests to stop and to save, are
        # summed with the last one's loss. So ranks decide together with no further collective.
        self.status = tf.compat.v1.placeholder(tf.float32, [3], "status")
        self.summed_status = ranks.summed(self.status + tf.pad([passes.loss], [[0, 2]]), "status")


class CompiledUpdate:
    """Three plans: for a step that is one micro-batch, and for the `earlier` and the `last` of
    several. On one rank each is one program, unless its head has to leave XLA.
    """

    def __init__(
        self, job: Compute, passes: Passes, window: Window, copies: Mapping[Parameter, tf.Variable]
    ) -> None:
        settings = job.settings.optimiser
        self.window, self.queue = window, Queue()
        self.is_first = tf.compat.v1.placeholder(tf.bool, [], "is_first")
        own = [passes.loss, *passes.gradients.values()]
        self.sums = [variable("sum", x.shape) for x in own]  # They take no memory until needed.
        loss, *gradients = totals = [
            x + tf.where(self.is_first, 0.0, earlier.read_value())
            for x, earlier in zip(own, self.sums, strict=True)
        ]
        mine = dict(zip(passes.gradients, gradients, strict=True))
        self.exchange = exchange = Exchange(job, mine, passes.rows, window.loss_scale)
        self.optimiser = optimiser = CompiledAdamW(
            settings, exchange.gradients, exchange.rows, window.schedule
        )
        self.average = Average(optimiser.trained, settings.ema_decay)

        values = optimiser.values | exchange.values(optimiser.norm)
        for parameter, copy in copies.items():
            if parameter in mine:
                values[copy] = tf.cast(values[parameter.variable], copy.dtype)
        for parameter, average in self.average.variables.items():
            before = average.read_value()
            values[average] = before - window.share * (before - values[parameter.variable])
        values |= window.recorded(loss, optimiser.norm, optimiser.idle_kept, optimiser.squares)

        given = self.queue.packed, job.tuning.triton
        fetched = [*passes.fetched, *exchange.times]
        self.whole = Plan(*given, fetched, values, dict(zip(totals, own, strict=True)))
        self.earlier = Plan(*given, passes.fetched, dict(zip(self.sums, totals, strict=True)))
        self.last = Plan(*given, fetched, values)
