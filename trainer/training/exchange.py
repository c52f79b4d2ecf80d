"""Sums the ranks' gradients, and notes how long that takes."""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from trainer.distributed.session import Session
from trainer.machine.quiet import tf
from trainer.nn.outside import outside
from trainer.nn.parameters import Parameter
from trainer.training.job import Compute
from trainer.training.low_rank import LowRank
from trainer.training.optimiser import Gradients

_BUCKET_WEIGHTS = 6_000_000  # About a layer of BERT-base: its exchange overlaps the next layer.
_MOST_COMPILED_BUCKETS = 4  # Each is one more program.

Rows = Mapping[Parameter, tf.Tensor]


class Exchange:
    """`mine` are in the order of the backward pass. Of a table in `rows`, only those are sent.

    The table's gradient has only those rows in the plain graph, but all in a program.
    """

    def __init__(self, job: Compute, mine: Gradients, rows: Rows, loss_scale: tf.Tensor) -> None:
        self._job, self._compress = job, job.settings.optimiser.compress_gradients
        self.times: list[tf.Tensor] = []  # pairs of the start and the end of a wait
        self.low_rank: LowRank | None = None
        self.rows: Mapping[Parameter, tf.Tensor | None] = dict.fromkeys(rows)  # of `gradients`
        self.gradients = mine
        self._errors: Sequence[tf.Tensor] = ()  # summed over the ranks
        self._fetched: list[np.ndarray] = []
        if rank := job.settings.optimiser.gradient_rank:
            whole = {
                table: _spread(table, mine[table], used)
                for table, used in rows.items()
                if table in mine and not job.tuning.xla
            }
            self.low_rank = LowRank({**mine, **whole}, rank, loss_scale, self._summed)
            self.gradients = self.low_rank.gradients
            errors = enumerate(each.variable.read_value() for each in self.low_rank.errors)
            self._errors = [job.ranks.summed(error, f"error_{number}") for number, error in errors]
        elif not job.tuning.xla:
            self.rows = rows
            self.gradients = self._by_layer(mine, rows) if job.ranks.size > 1 else mine
        elif job.ranks.size > 1:
            self.gradients = self._by_program(mine, rows)

    def values(self, norm: tf.Tensor) -> dict[tf.Variable, tf.Tensor]:
        """Of its variables, after a step whose gradient has that norm."""
        return self.low_rank.values(norm) if self.low_rank else {}

    def sum_errors(self, session: Session) -> None:
        """On all ranks, before a checkpoint. It changes nothing, so its timing has no effect."""
        if self._errors:
            is_first = self._job.ranks.rank == 0
            wanted = self._errors if is_first else [x.op for x in self._errors]
            self._fetched = session.run("the errors of --gradient-rank", wanted)

    def taken_errors(self) -> list[np.ndarray]:
        """On rank 0, those sums."""
        taken, self._fetched = self._fetched, []
        return taken

    def _by_layer(self, mine: Gradients, rows: Rows) -> Gradients:
        found: dict[Parameter, tf.Tensor] = {}
        for number, bucket in enumerate(_buckets(mine, rows)):
            given = [mine[parameter] for parameter in bucket]
            summed = self._job.ranks.allreduce(given, f"gradients_{number}", self._compress)
            found |= zip(bucket, summed, strict=True)
        self._time(list(mine.values()), list(found.values()))
        return found

    def _by_program(self, mine: Gradients, rows: Rows) -> Gradients:
        """A program ends with each bucket, as one tensor, so the next overlaps its exchange."""
        ranks, found, waited = self._job.ranks, {}, []
        dense = [parameter for parameter in mine if parameter not in rows]
        sizes = np.array([parameter.value.shape.num_elements() for parameter in dense])
        count = min(_MOST_COMPILED_BUCKETS, 1 + sizes.sum() // _BUCKET_WEIGHTS)
        owners = (sizes.cumsum() - sizes) * count // sizes.sum()
        for number in np.unique(owners):
            bucket = [p for p, owner in zip(dense, owners, strict=True) if owner == number]
            given, is_last = [mine[parameter] for parameter in bucket], number == owners[-1]
            flat = _joined(given)
            with outside():
                flat = tf.identity(flat)
                (summed,) = ranks.allreduce([flat], f"gradients_{number}", self._compress)
                for table in (table for table in rows if is_last and table in mine):
                    used = tf.gather(mine[table], rows[table])
                    waited = [*ranks.allreduce([used], "word_rows", self._compress)]
                    found[table] = _spread(table, waited[0], rows[table])
                if is_last:
                    self._time([flat], [*waited, summed])
            found |= zip(bucket, _parted(summed, given), strict=True)
        return {parameter: found[parameter] for parameter in mine}

    def _summed(self, tensors: Sequence[tf.Tensor], name: str) -> Sequence[tf.Tensor]:
        """All in one collective."""
        if self._job.ranks.size == 1:
            return tensors
        flat = _joined(tensors)
        with outside():
            flat = tf.identity(flat)
            (summed,) = self._job.ranks.allreduce([flat], name, compress=False)
            self._time([flat], [summed])
        return _parted(summed, tensors)

    def _time(self, given: Sequence[tf.Tensor], summed: Sequence[tf.Tensor]) -> None:
        for tensors in (given, summed):
            # A GPU's host runs ahead of it, unless it waits for a value.
            value = tf.cast(tf.reshape(tensors[-1], [-1])[0], tf.float64)
            with tf.device("/cpu:0"):
                value = tf.identity(value)
                with tf.control_dependencies([x.op for x in (*tensors, value)]):
                    if self._job.settings.machine.deterministic:  # It rules out TensorFlow's clock.
                        now = tf.compat.v1.py_func(time.time, [], tf.float64)
                    else:
                        now = tf.timestamp()
                self.times.append(tf.stack([now, value]))


def waited(times: Sequence[np.ndarray]) -> float:
    """The seconds in the fetched `Exchange.times`."""
    return sum(
        max(0.0, end[0] - start[0]) for start, end in zip(times[::2], times[1::2], strict=True)
    )


def _spread(table: Parameter, gradient: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    return tf.math.unsorted_segment_sum(gradient, rows, table.value.shape[0])


def _joined(tensors: Sequence[tf.Tensor]) -> tf.Tensor:
    return tf.concat([tf.reshape(x, [-1]) for x in tensors], 0)


def _parted(flat: tf.Tensor, like: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    parts = tf.split(flat, [x.shape.num_elements() for x in like])
    return [tf.reshape(part, x.shape) for part, x in zip(parts, like, strict=True)]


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
