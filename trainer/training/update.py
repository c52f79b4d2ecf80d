"""From a micro-batch's gradients to new weights: accumulate, exchange, clip and apply."""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from trainer.machine.quiet import tf
from trainer.nn.compiled.buffers import Queue
from trainer.nn.compiled.plan import Plan
from trainer.nn.outside import outside
from trainer.nn.parameters import Parameter, variable
from trainer.training.average import Average
from trainer.training.job import Compute
from trainer.training.optimiser import AdamW, CompiledAdamW, FusedAdamW, Gradients
from trainer.training.window import Window

_BUCKET_WEIGHTS = 6_000_000  # About a layer of BERT-base: its exchange overlaps the next layer.
_MOST_COMPILED_BUCKETS = 4  # Each is one more program.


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
        reduced: dict[Parameter, tf.Tensor] = {}
        for number, bucket in enumerate(_buckets(totals, passes.rows)):
            name, mine = f"gradients_{number}", [totals[parameter] for parameter in bucket]
            summed = ranks.allreduce(mine, name, settings.compress_gradients)
            reduced |= zip(bucket, summed, strict=True)
        kind = FusedAdamW if job.tuning.fused else AdamW
        self.optimiser = kind(settings, reduced, passes.rows, lambda norm: _agreed(job, norm))
        self.average = Average(self.optimiser.trained, settings.ema_decay)

        # The loss of earlier micro-batches, and this rank's requests to stop and to save, are
        # summed with the last one's loss. So ranks decide together with no further collective.
        self.status = tf.compat.v1.placeholder(tf.float32, [3], "status")
        self.summed_status = ranks.summed(self.status + tf.pad([passes.loss], [[0, 2]]), "status")
        self.times = [_time_after(job, each.values()) for each in (totals, reduced)]


class CompiledUpdate:
    """Three plans: for a step that is one micro-batch, and for the `earlier` and the `last` of
    several. On one rank each is one program, unless its head has to leave XLA.
    """

    def __init__(
        self, job: Compute, passes: Passes, window: Window, copies: Mapping[Parameter, tf.Variable]
    ) -> None:
        self._job, settings = job, job.settings.optimiser
        self.window, self.queue = window, Queue()
        self.times: list[tf.Tensor] = []
        self.is_first = tf.compat.v1.placeholder(tf.bool, [], "is_first")
        own = [passes.loss, *passes.gradients.values()]
        self.sums = [variable("sum", x.shape) for x in own]  # They take no memory until needed.
        loss, *gradients = totals = [
            x + tf.where(self.is_first, 0.0, earlier.read_value())
            for x, earlier in zip(own, self.sums, strict=True)
        ]
        reduced: Gradients = dict(zip(passes.gradients, gradients, strict=True))
        if job.ranks.size > 1:
            reduced = self._exchanged(reduced, passes.rows)
        self.optimiser = optimiser = CompiledAdamW(
            settings, reduced, dict.fromkeys(passes.rows), self._agreed, window.schedule
        )
        self.average = Average(optimiser.trained, settings.ema_decay)

        values = optimiser.values.copy()
        for parameter, copy in copies.items():
            if parameter in reduced:
                values[copy] = tf.cast(values[parameter.variable], copy.dtype)
        for parameter, average in self.average.variables.items():
            before = average.read_value()
            values[average] = before - window.share * (before - values[parameter.variable])
        values |= window.recorded(loss, optimiser.norm, optimiser.idle_kept, optimiser.squares)

        given = self.queue.packed, job.tuning.triton
        fetched = [*passes.fetched, *self.times]
        self.whole = Plan(*given, fetched, values, dict(zip(totals, own, strict=True)))
        self.earlier = Plan(*given, passes.fetched, dict(zip(self.sums, totals, strict=True)))
        self.last = Plan(*given, fetched, values)

    def _exchanged(self, mine: Gradients, rows: Mapping[Parameter, tf.Tensor]) -> Gradients:
        """A program ends with each bucket, as one tensor, so the next overlaps its exchange."""
        job, found = self._job, {}
        compress = job.settings.optimiser.compress_gradients
        dense = [parameter for parameter in mine if parameter not in rows]
        sizes = np.array([parameter.value.shape.num_elements() for parameter in dense])
        count = min(_MOST_COMPILED_BUCKETS, 1 + sizes.sum() // _BUCKET_WEIGHTS)
        owners = (sizes.cumsum() - sizes) * count // sizes.sum()
        for number in np.unique(owners):
            bucket = [p for p, owner in zip(dense, owners, strict=True) if owner == number]
            flat = tf.concat([tf.reshape(mine[parameter], [-1]) for parameter in bucket], 0)
            is_last = number == owners[-1]
            with outside():
                flat = tf.identity(flat)
                (summed,) = job.ranks.allreduce([flat], f"gradients_{number}", compress)
                for table in (table for table in rows if is_last and table in mine):
                    used = tf.gather(mine[table], rows[table])
                    (used,) = job.ranks.allreduce([used], "word_rows", compress)
                    every = table.value.shape[0]
                    found[table] = tf.math.unsorted_segment_sum(used, rows[table], every)
                if is_last and job.device.kind == "cpu":  # A GPU's host runs ahead of it.
                    self.times = [_time_after(job, [x]) for x in (flat, summed)]
            for parameter, x in zip(bucket, tf.split(summed, sizes[owners == number]), strict=True):
                found[parameter] = tf.reshape(x, parameter.value.shape)
        return {parameter: found[parameter] for parameter in mine}

    def _agreed(self, norm: tf.Tensor) -> tf.Tensor:
        with outside():
            agreed = _agreed(self._job, norm)
        agreed.set_shape(norm.shape)
        return agreed


def _agreed(job: Compute, norm: tf.Tensor) -> tf.Tensor:
    """Ranks on one machine's processor round alike. Others may not."""
    alike = job.ranks.size == job.ranks.local_size and job.device.kind == "cpu"
    return norm if alike else job.ranks.broadcast(norm, "norm")


def _buckets(gradients: Gradients, alone: Iterable[Parameter]) -> list[list[Parameter]]:
    """Neighbours in the backward pass. The word rows go alone, as their number changes."""
    buckets: list[list[Parameter]] = []
    size = _BUCKET_WEIGHTS
    for parameter in gradients:
        # A GPU would copy a bucket's tensors together and apart, so a large one goes alone too.
        count = parameter.value.shape.num_elements()
        if max(size, count) >= _BUCKET_WEIGHTS or parameter in alone:
            buckets.append([])
            size = 0
        buckets[-1].append(parameter)
        size += count
    return buckets


def _time_after(job: Compute, tensors: Iterable[tf.Tensor]) -> tf.Tensor:
    with tf.control_dependencies([x.op for x in tensors]), tf.device("/cpu:0"):
        if job.settings.machine.deterministic:  # TensorFlow then refuses its own clock.
            return tf.compat.v1.py_func(time.time, [], tf.float64)
        return tf.timestamp()
