"""The feeds of each step, prepared while the steps before it run."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from trainer.nn.compiled.plan import Call
from trainer.nn.inputs import Feed
from trainer.tasks.base import GlobalBatch
from trainer.training.batching import Batching
from trainer.training.graph import TrainingGraph
from trainer.training.update import CompiledUpdate


class MicroStep(NamedTuple):
    feed: Feed  # for the plain graph
    call: Call | None  # for a compiled step
    tokens: int
    slots: np.ndarray


@dataclass(frozen=True)
class Batch:
    step: int
    rows: int  # These four are of the global batch.
    tokens: int
    terms: int
    whole: GlobalBatch | None  # only for a loss over all of it
    is_idle: bool  # It has no rows, and computes one only so that it has gradients to send.
    micro_steps: list[MicroStep]

    @property
    def loss_weight(self) -> float:
        return (not self.is_idle) / max(self.terms, 1)


def batch(batching: Batching, graph: TrainingGraph, step: int) -> Batch:
    rows, whole, update = batching.rows(step), batching.global_batch(step), graph.update
    slots, word_rows = batching.slots(whole), batching.word_rows(rows)
    sizes = len(rows), int(whole.lengths.sum()), whole.terms
    found = Batch(step, *sizes, whole if graph.cache else None, not len(slots), [])
    parts = batching.micro_batches(whole.shard(np.arange(1) if found.is_idle else slots))
    for number, part in enumerate(parts):
        feed, call = graph.feed(part, word_rows, step), None
        if isinstance(update, CompiledUpdate):
            plan = update.last if part is parts[-1] else update.earlier
            feed |= {graph.loss_weight: found.loss_weight, update.is_first: number == 0}
            feed, call = {}, (update.whole if batching.is_whole(parts) else plan).pack(feed)
        found.micro_steps.append(MicroStep(feed, call, len(part.tokens.ids), part.slots))
    return found
