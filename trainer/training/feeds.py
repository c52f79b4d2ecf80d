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
from trainer.training.batching import Batching
from trainer.training.graph import TrainingGraph

T = TypeVar("T")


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


def batch(batching: Batching, graph: TrainingGraph, session: Session, step: int) -> Batch:
    """Call it once for each step, in order: a compiled step's arrays queue on the device."""
    examples = batching.examples(step)
    slots, word_rows = batching.shard(examples), batching.word_rows(examples)
    weight = float(len(slots) > 0)
    micro_steps = [
        MicroStep(send(graph, session, each, word_rows, step), len(each.tokens.ids), weight)
        for each in batching.micro_batches(examples, slots if weight else np.arange(1))
    ]
    tokens = examples.tokens
    return Batch(step, len(tokens), len(tokens.ids), examples.count, micro_steps)


def send(
    graph: TrainingGraph, session: Session, batch: MicroBatch, word_rows: np.ndarray, step: int
) -> Feed:
    """Start a micro-batch's arrays on their way to the device, and return what is left to feed."""
    staged, feed = graph.feeds(batch, word_rows, step)
    if staged:
        session.run("the next batch to reach the device", graph.stage, staged)
    return feed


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
