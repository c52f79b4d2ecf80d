"""Cuts a step's global batch into this rank's micro-batches. NumPy only."""

from __future__ import annotations

import numpy as np

from trainer.data import batches
from trainer.nn.batch import MicroBatch, Shape, selected_count
from trainer.nn.compiled.shapes import Padding, TrainingShapes
from trainer.tasks.base import Examples
from trainer.training.job import Learning

_SAMPLED_STEPS, _SAMPLED_ROWS = 256, 200_000  # at most, to plan the compiled shapes from
_ROOM = 0.6  # The largest of 256 is about 2.8 deviations above the mean, and this makes it 4.5.


class Batching:
    """Every rank builds the whole global batch, so ranks need not talk about who takes what."""

    def __init__(self, job: Learning) -> None:
        self._job = job
        self.shapes = self._plan_shapes() if job.tuning.xla else None

    def rows(self, step: int) -> np.ndarray:
        """The training rows of the global batch."""
        return self._job.plan.rows(step)

    def examples(self, step: int) -> Examples:
        """The global batch."""
        return self._job.examples(self.rows(step), self._job.plan.epoch(step))

    def shard(self, examples: Examples) -> np.ndarray:
        """This rank's slots in the global batch."""
        ranks = self._job.ranks
        return batches.shards(examples.tokens.row_lengths, ranks.size)[ranks.rank]

    def micro_batches(self, examples: Examples, slots: np.ndarray) -> list[MicroBatch]:
        if self.shapes:
            cut = self.shapes.cut(examples.tokens.take(slots))
            return [examples.micro_batch(slots[rows], shape) for rows, shape in cut]
        lengths, cap = examples.tokens.row_lengths[slots], self._job.tuning.token_cap
        return [examples.micro_batch(slots[rows]) for rows in batches.micro_batches(lengths, cap)]

    def is_whole(self, parts: list[MicroBatch]) -> bool:
        """Whether a compiled step of these micro-batches needs no accumulation."""
        return self.shapes is not None and len(parts) == 1 and parts[0].shape in self.shapes.whole

    def word_rows(self, examples: Examples) -> np.ndarray:
        """The rows of the word table that get a gradient."""
        words = self._job.words
        used = words.ids if self._job.task.USES_ALL_WORDS else np.unique(examples.tokens.ids)
        return words.renumber[used]

    def shortest_row(self) -> Examples:
        """An example that fits every compiled shape."""
        return self._job.examples(np.array([self._job.corpus.train.row_lengths.argmin()]), 0)

    def _plan_shapes(self) -> TrainingShapes:
        """From the first steps, also on a resume, so that a step always has the same shape.

        A long run samples the rows of seed 0, so that runs with other seeds share its programs.
        """
        job, smallest = self._job, self.shortest_row().tokens.take(np.arange(1))
        count = min(_SAMPLED_STEPS, 1 + _SAMPLED_ROWS // job.settings.optimiser.batch_size)
        plan, room = (job.plan, 0.0) if job.steps <= count else (job.plan.with_seed(0), _ROOM)
        steps = range(1, 1 + min(job.steps, count))
        sampled = (job.examples(plan.rows(step), plan.epoch(step)) for step in steps)
        shards = (examples.tokens.take(self.shard(examples)) for examples in sampled)
        tokens = max(int(split.row_lengths.max()) for split in job.training_splits.values())
        windows = max(split.most_windows for split in job.training_splits.values())
        tokens = min(tokens, windows * job.task.card.max_length)  # A row may be several examples.
        selected = 0 if selected_count(smallest) is None else tokens
        largest = Shape(tokens, windows, selected, windows, min(tokens, job.task.card.max_length))
        padding = Padding.of(job.config, job.tuning)
        return TrainingShapes(shards, smallest, largest, job.tuning.token_cap, padding, room)
