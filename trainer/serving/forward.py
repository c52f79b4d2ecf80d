"""The forward pass without dropout, over any number of rows and ranks."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from trainer.data import batches
from trainer.data.corpus import Split
from trainer.distributed.ranks import Ranks
from trainer.distributed.session import Session
from trainer.machine.quiet import tf
from trainer.nn.architecture import Architecture
from trainer.nn.batch import SAMPLE, MicroBatch, Shape
from trainer.nn.compiled.buffers import placeholders
from trainer.nn.compiled.model import CompiledModel
from trainer.nn.compiled.shapes import InferenceShape
from trainer.nn.inputs import Feed
from trainer.nn.parameters import Parameters
from trainer.nn.passes import Head, PlainModel
from trainer.nn.tuning import Tuning
from trainer.serving import scoring
from trainer.tasks.base import Chunks, Task
from trainer.tasks.row_blocks import assembled
from trainer.text.tokens import Tokens, by_row

ROWS_AT_ONCE = 2048  # for each rank: enough to sort by length, and little to hold
Take = Callable[[Split, np.ndarray], Tokens]
Keep = Callable[[np.ndarray, np.ndarray], np.ndarray]  # from some outputs and their row numbers


def keep_all(outputs: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return outputs


class Forward:
    """Adds to the current graph. `renumber` maps token ids to rows of a cut-down word table."""

    def __init__(
        self,
        config: Architecture,
        parameters: Parameters,
        head: Head,
        tuning: Tuning,
        renumber: np.ndarray | None = None,
    ) -> None:
        self._tuning, self._renumber = tuning, renumber
        self._shape = InferenceShape(tuning.token_cap, tuning.row_cap)
        self._compiled: set[Shape] = set()
        self._model: CompiledModel | PlainModel
        with tf.name_scope("forward"):
            if tuning.xla:
                self._packed = placeholders()
                self._model = CompiledModel(config, parameters, tuning, SAMPLE, self._packed)
            else:
                self._model = PlainModel(config, parameters, tuning, SAMPLE)
            self.outputs = self._model.forward(head)

    def run_local(self, session: Session, tokens: Tokens, keep: Keep = keep_all) -> np.ndarray:
        """What `keep` makes of the outputs for `tokens`, in their order, by this rank alone.

        Where they come with words, a row's output is an array with an entry for each word.
        """
        parts = (
            (rows, keep(self._run(session, tokens.take(rows), shape), rows))
            for rows, shape in self._cut(tokens)
        )
        return assembled(parts, len(tokens))

    def run_sharded(
        self,
        session: Session,
        rows: np.ndarray,
        take: Callable[[np.ndarray], Tokens],
        keep: Keep = keep_all,
    ) -> np.ndarray:
        """The outputs for `rows`, of which each rank computes a shard and gets the whole."""
        ranks, places, own = session.ranks, np.arange(len(rows)), _shard(rows, session.ranks)
        mine = ranks.together(
            lambda: self.run_local(session, take(own), lambda outputs, at: keep(outputs, own[at]))
        )
        owned = [places[rank :: ranks.size] for rank in range(ranks.size)]
        shards = zip(owned, ranks.gather(mine), strict=True)
        return assembled(((at, shard[: len(at)]) for at, shard in shards), len(rows))

    def run_split(
        self,
        session: Session,
        split: Split,
        task: Task,
        advance: Callable[[int], None] = lambda done: None,
    ) -> np.ndarray:
        """The outputs for a whole split, to be scored. `advance` is told how many rows are done."""
        parts, done = task.encoded(split), 0

        def chunks(part: Split) -> Chunks:
            nonlocal done
            take = functools.partial(task.tokens, part)

            def keep(outputs: np.ndarray, rows: np.ndarray) -> np.ndarray:
                return task.compacted(scoring.finite(outputs), part, rows)

            for rows in _chunks(part, session.ranks):
                yield rows, self.run_sharded(session, rows, take, keep)
                done += len(rows)
                advance(math.ceil(done * len(split) / sum(map(len, parts))))

        return task.collected([chunks(part) for part in parts], split, session.ranks)

    def compile(self, session: Session, splits: Sequence[Split], take: Take) -> None:
        """Compile now, for one shape, so that evaluating these splits never has to."""
        if batch := plan(self._shape, session.ranks, splits, take):
            self._run(session, batch.tokens, batch.shape)

    def feed(self, tokens: Tokens, shape: Shape | None) -> Feed:
        if self._renumber is not None:
            tokens = dataclasses.replace(tokens, ids=self._renumber[tokens.ids])
        batch = MicroBatch(tokens, shape=shape)
        feed = self._model.feed(batch)
        if isinstance(self._model, CompiledModel):
            feed.update(zip(self._packed, self._model.buffers.pack(batch), strict=True))
        return feed

    def _cut(self, tokens: Tokens) -> list[tuple[np.ndarray, Shape | None]]:
        if self._tuning.xla:
            return list(self._shape.cut(tokens))
        caps = self._tuning.token_cap, self._tuning.row_cap
        return [(rows, None) for rows in batches.micro_batches(tokens.row_lengths, *caps)]

    def _run(self, session: Session, tokens: Tokens, shape: Shape | None) -> np.ndarray:
        is_new = shape is not None and shape not in self._compiled
        with session.compiling() if is_new else contextlib.nullcontext():
            feed = self.feed(tokens, shape)
            found = session.run("a forward pass", self.outputs, feed, len(tokens.ids))
        if shape is not None:
            self._compiled.add(shape)
        return by_row(found, tokens.words.counts) if tokens.words else found[: len(tokens)]


def plan(
    shape: InferenceShape, ranks: Ranks, splits: Sequence[Split], take: Take
) -> MicroBatch | None:
    """Grow `shape` until it serves all of `splits`, and return one of their micro-batches."""
    batch, before = None, None
    while before != shape.shape:
        before = shape.shape
        for split in splits:
            for rows in _chunks(split, ranks):
                tokens = take(split, _shard(rows, ranks))
                batch = MicroBatch(tokens.take(shape.cut(tokens)[0][0]), shape=shape.shape)
    return batch


def chunk_size(ranks: Ranks) -> int:
    return ROWS_AT_ONCE * ranks.size


def _chunks(split: Split, ranks: Ranks) -> Iterator[np.ndarray]:
    for first in range(0, len(split), chunk_size(ranks)):
        yield np.arange(first, min(first + chunk_size(ranks), len(split)))


def _shard(rows: np.ndarray, ranks: Ranks) -> np.ndarray:
    """A rank with no rows of its own repeats the first, so that no kernel gets an empty tensor."""
    return rows[ranks.rank :: ranks.size] if ranks.rank < len(rows) else rows[:1]
