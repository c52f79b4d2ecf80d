"""Cuts a step's global batch into this rank's micro-batches. NumPy only."""

from __future__ import annotations

import numpy as np

from trainer.data import batches
from trainer.nn.batch import MicroBatch, Shape, selected_count
from trainer.nn.compiled.shapes import Padding, TrainingShapes
from trainer.tasks.base import Examples, GlobalBatch
from trainer.training.batch_words import BatchWords
from trainer.training.job import Learning

_SAMPLED_STEPS, _SAMPLED_ROWS = 256, 200_000  # at most, to plan the compiled shapes from
_ROOM = 0.6  # The largest of 256 is about 2.8 deviations above the mean, and this makes it 4.5.


class Batching:
    """Every rank knows the lengths in the global batch, so none need ask which rows are its own."""

    def __init__(self, job: Learning) -> None:
        self._job, self.word_rows = job, BatchWords(job)
        self.shapes = self._plan_shapes() if job.tuning.xla else None

    def rows(self, step: int) -> np.ndarray:
        """The training rows of the global batch."""
        return self._job.plan.rows(step)

    def global_batch(self, step: int) -> GlobalBatch:
        return self._job.global_batch(self.rows(step), self._job.plan.epoch(step))

    def slots(self, batch: GlobalBatch) -> np.ndarray:
        """Those of this rank's shard."""
        return batches.shard(batch.lengths, self._job.ranks.rank, self._job.ranks.size)

    def micro_batches(self, shard: Examples) -> list[MicroBatch]:
        if self.shapes:
            return [shard.micro_batch(*part) for part in self.shapes.cut(shard.tokens)]
        cut = batches.micro_batches(shard.tokens.row_lengths, self._job.tuning.token_cap)
        return list(map(shard.micro_batch, cut))

    def is_whole(self, parts: list[MicroBatch]) -> bool:
        """Whether a compiled step of these micro-batches needs no accumulation."""
        return self.shapes is not None and len(parts) == 1 and parts[0].shape in self.shapes.whole

    def shortest_row(self) -> Examples:
        """An example that fits every compiled shape."""
        return self._job.examples(np.array([self._job.corpus.trained.row_lengths.argmin()]), 0)

    def _plan_shapes(self) -> TrainingShapes:
        """From the first steps, also on a resume, so that a step always has the same shape.

        A long run samples the rows of seed 0, so that runs with other seeds share its programs.
        """
        job, smallest = self._job, self.shortest_row().tokens.take(np.arange(1))
        count = min(_SAMPLED_STEPS, 1 + _SAMPLED_ROWS // job.settings.optimiser.batch_size)
        plan, room = (job.plan, 0.0) if job.steps <= count else (job.plan.with_seed(0), _ROOM)
        steps = range(1, 1 + min(job.steps, count))
        sampled = (job.global_batch(plan.rows(step), plan.epoch(step)) for step in steps)
        shards = (batch.shard(self.slots(batch)).tokens for batch in sampled)
        tokens = max(int(split.row_lengths.max()) for split in job.training_splits.values())
        windows = max(split.most_windows for split in job.training_splits.values())
        tokens = min(tokens, windows * job.task.card.max_length)  # A row may be several examples.
        selected = 0 if selected_count(smallest) is None else tokens
        largest = Shape(tokens, windows, selected, windows, min(tokens, job.task.card.max_length))
        padding = Padding.of(job.config, job.tuning)
        return TrainingShapes(shards, smallest, largest, job.tuning.token_cap, padding, room)
