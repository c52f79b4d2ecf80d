"""This rank's part of each step, prepared while the step before it runs."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from trainer.data import batches
from trainer.nn.inputs import Feed
from trainer.nn.layout import Layout
from trainer.tasks.base import Draw
from trainer.training.graph import TrainingGraph
from trainer.training.job import Job

T = TypeVar("T")


@dataclass(frozen=True)
class Batch:
    step: int
    rows: int  # These three are of the global batch.
    tokens: int
    terms: int
    pieces: list[tuple[Feed, int]]  # with the tokens in each


def batch(job: Job, graph: TrainingGraph, step: int) -> Batch:
    """Every rank works out the whole batch, so nothing has to be said about who takes what."""
    rows, draw = job.plan.rows(step), Draw(job.settings.optimiser.seed, job.plan.epoch(step))
    whole = job.task.examples(job.corpus.train, rows, draw)
    lengths = whole.tokens.row_lengths
    touched = job.words.ids if job.task.USES_ALL_WORDS else np.unique(whole.tokens.ids)
    common = {
        graph.word_rows: job.words.renumber[touched],
        graph.seed: [draw.seed, step],
    }
    mine = batches.shares(lengths, job.ranks.size)[job.ranks.rank]
    pieces = []
    for piece in batches.pieces(lengths[mine], job.tuning.token_cap):
        slots = mine[piece]
        examples = job.task.examples(job.corpus.train, rows[slots], draw)
        tokens = dataclasses.replace(examples.tokens, ids=touched.searchsorted(examples.tokens.ids))
        layout = Layout(tokens, slots, job.config, job.tuning)
        feed = common | graph.inputs.feed(layout) | graph.targets.feed(examples.targets)
        pieces.append((feed, len(layout.ids)))
    return Batch(step, len(rows), int(lengths.sum()), whole.count, pieces)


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
