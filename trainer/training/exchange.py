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

    The table's gradient has only those rows in the plain graph, but all in a program. The rows are
    never factored: rare words have directions of their own, and losing those costs accuracy.
    """

    def __init__(self, job: Compute, mine: Gradients, rows: Rows, loss_scale: tf.Tensor) -> None:
        self._job, self._compress = job, job.settings.optimiser.compress_gradients
        self.times: list[tf.Tensor] = []  # pairs of the start and the end of a wait
        self.low_rank: LowRank | None = None
        self.rows: Mapping[Parameter, tf.Tensor | None] = (  # of `gradients`; None means all
            dict.fromkeys(rows) if job.tuning.xla else rows
        )
        self._unsent = {table: (mine[table], rows[table]) for table in rows if table in mine}
        self._tables: dict[Parameter, tf.Tensor] = {}  # their sums
        self._errors: Sequence[tf.Tensor] = ()  # summed over the ranks
        self._fetched: list[np.ndarray] = []
        dense = {parameter: x for parameter, x in mine.items() if parameter not in rows}
        summed: Gradients
        if rank := job.settings.optimiser.gradient_rank:
            self.low_rank = LowRank(dense, rank, loss_scale, self._summed)
            errors = enumerate(each.variable.read_value() for each in self.low_rank.errors)
            self._errors = [job.ranks.summed(error, f"error_{number}") for number, error in errors]
            summed = self.low_rank.gradients
        elif job.ranks.size == 1:
            summed = mine
        else:
            summed = self._by_program(dense) if job.tuning.xla else self._by_layer(mine, rows)
        self.gradients = {**mine, **summed, **self._tables}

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

    def _by_program(self, mine: Gradients) -> Gradients:
        """A program ends with each bucket, so the next overlaps its exchange."""
        sizes = np.array([parameter.value.shape.num_elements() for parameter in mine])
        count = min(_MOST_COMPILED_BUCKETS, 1 + sizes.sum() // _BUCKET_WEIGHTS)
        owners = (sizes.cumsum() - sizes) * count // sizes.sum()
        found: dict[Parameter, tf.Tensor] = {}
        for number in np.unique(owners):
            bucket = [p for p, owner in zip(mine, owners, strict=True) if owner == number]
            given, name = [mine[parameter] for parameter in bucket], f"gradients_{number}"
            found |= zip(bucket, self._summed(given, name, number != owners[-1]), strict=True)
        return found

    def _summed(
        self, tensors: Sequence[tf.Tensor], name: str, overlaps: bool = False
    ) -> Sequence[tf.Tensor]:
        """As one tensor. The word rows go beside the first that no longer `overlaps` the pass."""
        ranks, xla = self._job.ranks, self._job.tuning.xla
        if ranks.size == 1:
            return tensors
        flat = tf.concat([tf.reshape(x, [-1]) for x in tensors], 0)
        with outside():
            flat, words = tf.identity(flat), []
            (summed,) = ranks.allreduce([flat], name, self._compress)
            while self._unsent and not overlaps:
                table, (gradient, rows) = self._unsent.popitem()
                used = tf.gather(gradient, rows) if xla else gradient
                (used,) = words = [*ranks.allreduce([used], "word_rows", self._compress)]
                if xla:
                    used = tf.math.unsorted_segment_sum(used, rows, table.value.shape[0])
                self._tables[table] = used
            if not overlaps:
                self._time([flat], [*words, summed])
        parts = tf.split(summed, [x.shape.num_elements() for x in tensors])
        return [tf.reshape(part, x.shape) for part, x in zip(parts, tensors, strict=True)]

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
