"""The feeds of each step, prepared while the step before it runs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from trainer.distributed.session import Session
from trainer.nn.batch import MicroBatch
from trainer.nn.inputs import Feed
from trainer.tasks.base import Examples
from trainer.training.batching import Batching
from trainer.training.graph import TrainingGraph

T = TypeVar("T")


class MicroStep(NamedTuple):
    feed: Feed
    tokens: int
    weight: float  # 0 for a row that is computed only so that this rank has gradients to send
    slots: np.ndarray


@dataclass(frozen=True)
class Batch:
    step: int
    rows: int  # These three are of the global batch.
    tokens: int
    examples: Examples
    micro_steps: list[MicroStep]

    @property
    def terms(self) -> int:
        return self.examples.count


def batch(batching: Batching, graph: TrainingGraph, session: Session, step: int) -> Batch:
    """Call it once for each step, in order: a compiled step's arrays queue on the device."""
    examples = batching.examples(step)
    slots, word_rows = batching.shard(examples), batching.word_rows(examples)
    weight = float(len(slots) > 0)
    staged, micro_steps = [], []
    for each in batching.micro_batches(examples, slots if weight else np.arange(1)):
        arrays, feed = graph.feeds(each, word_rows, step)
        staged.append(arrays)
        micro_steps.append(MicroStep(feed, len(each.tokens.ids), weight, each.slots))
    # With a gradient cache, all but the first run forward once before their turn.
    for arrays in [*staged[1:], *staged] if graph.cache else staged:
        _stage(graph, session, arrays)
    rows = len(batching.rows(step))
    return Batch(step, rows, len(examples.tokens.ids), examples, micro_steps)


def send(
    graph: TrainingGraph, session: Session, batch: MicroBatch, word_rows: np.ndarray, step: int
) -> Feed:
    """Start a micro-batch's arrays on their way to the device, and return what is left to feed."""
    staged, feed = graph.feeds(batch, word_rows, step)
    _stage(graph, session, staged)
    return feed


def _stage(graph: TrainingGraph, session: Session, arrays: Feed) -> None:
    if arrays:
        session.run("the next batch to reach the device", graph.stage, arrays)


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
