"""This rank's micro-batches for each step, prepared while the step before it runs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from trainer.data import batches
from trainer.distributed.session import Session
from trainer.nn.batch import MicroBatch, Shape, selected_count
from trainer.nn.compiled.shapes import TrainingShapes
from trainer.nn.inputs import Feed
from trainer.tasks.base import Examples
from trainer.text.tokens import Tokens
from trainer.training.graph import TrainingGraph
from trainer.training.job import Job

T = TypeVar("T")
_SAMPLED_STEPS, _SAMPLED_ROWS = 256, 200_000  # at most, to plan the compiled shapes from


class MicroStep(NamedTuple):
    feed: Feed
    tokens: int
    weight: float  # 0 for a row that is computed only so that this rank has gradients to send


@dataclass(frozen=True)
class Batch:
    step: int
    rows: int  # These three are of the global batch.
    tokens: int
    terms: int
    micro_steps: list[MicroStep]


class Feeder:
    """Every rank builds the whole global batch, so ranks need not talk about who takes what."""

    def __init__(self, job: Job, graph: TrainingGraph) -> None:
        self._job, self._graph = job, graph
        self.shapes = self._plan_shapes() if job.tuning.xla else None

    def batch(self, session: Session, step: int) -> Batch:
        """Call it once for each step, in order: a compiled step's arrays queue on the device."""
        examples = self.examples(step)
        word_rows, weight = self.word_rows(examples), float(len(self._shard(examples)) > 0)
        micro_steps = [
            MicroStep(self.feed(session, batch, word_rows, step), len(batch.tokens.ids), weight)
            for batch in self.micro_batches(examples)
        ]
        tokens = examples.tokens
        return Batch(step, len(tokens), len(tokens.ids), examples.count, micro_steps)

    def examples(self, step: int) -> Examples:
        return self._job.examples(self._job.plan.rows(step), self._job.plan.epoch(step))

    def micro_batches(self, examples: Examples) -> list[MicroBatch]:
        slots = self._shard(examples)
        slots = slots if len(slots) else np.arange(1)
        if self.shapes:
            cut = self.shapes.cut(examples.tokens.take(slots))
            return [examples.micro_batch(slots[rows], shape) for rows, shape in cut]
        lengths, cap = examples.tokens.row_lengths[slots], self._job.tuning.token_cap
        return [examples.micro_batch(slots[rows]) for rows in batches.micro_batches(lengths, cap)]

    def word_rows(self, examples: Examples) -> np.ndarray:
        words = self._job.words
        used = words.ids if self._job.task.USES_ALL_WORDS else np.unique(examples.tokens.ids)
        return words.renumber[used]

    def feed(self, session: Session, batch: MicroBatch, word_rows: np.ndarray, step: int) -> Feed:
        staged, feed = self._graph.feeds(batch, word_rows, step)
        if staged:
            session.run("the next batch to reach the device", self._graph.stage, staged)
        return feed

    def shortest_row(self) -> Examples:
        """It fits every compiled shape."""
        return self._job.examples(np.array([self._job.corpus.train.row_lengths.argmin()]), 0)

    def _shard(self, examples: Examples) -> np.ndarray:
        ranks = self._job.ranks
        return batches.shards(examples.tokens.row_lengths, ranks.size)[ranks.rank]

    def _plan_shapes(self) -> TrainingShapes:
        """From the first steps, also on a resume, so that a step always has the same shape."""
        job, smallest = self._job, self.shortest_row().tokens
        steps = min(
            job.steps, _SAMPLED_STEPS, 1 + _SAMPLED_ROWS // job.settings.optimiser.batch_size
        )
        batches = map(self.examples, range(1, steps + 1))
        shards: Iterator[Tokens] = (each.tokens.take(self._shard(each)) for each in batches)
        train, most = job.corpus.train, int(job.corpus.train.row_lengths.max())
        selected = 0 if selected_count(smallest) is None else most
        windows, width = train.most_windows, min(most, job.task.card.max_length)
        largest = Shape(most, windows, selected, windows, width)
        return TrainingShapes(shards, smallest, largest, job.tuning.token_cap)


def ahead(prepare: Callable[[int], T], steps: Iterable[int]) -> Iterator[T]:
    """`map(prepare, steps)`, with the next result always under way."""
    with ThreadPoolExecutor(1, "input") as pool:
        waiting = None
        for step in steps:
            following = pool.submit(prepare, step)
            if waiting:
                yield waiting.result()
            waiting = following
        if waiting:
            yield waiting.result()
