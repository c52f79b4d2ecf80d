"""The forward pass without dropout, over any number of rows and ranks."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from trainer.data import batches
from trainer.data.corpus import Split
from trainer.distributed.ranks import Ranks
from trainer.distributed.session import Session
from trainer.inference import scoring
from trainer.machine.quiet import tf
from trainer.nn import kernel_check
from trainer.nn.architecture import Architecture
from trainer.nn.batch import SAMPLE, MicroBatch, Shape
from trainer.nn.compiled.buffers import placeholders
from trainer.nn.compiled.model import model_for
from trainer.nn.compiled.plan import Call, Plan
from trainer.nn.compiled.shapes import InferenceShape, Padding
from trainer.nn.inputs import Feed
from trainer.nn.parameters import Parameters
from trainer.nn.passes import Head
from trainer.nn.tuning import Tuning
from trainer.slices import slices
from trainer.tasks.base import Task
from trainer.tasks.row_blocks import assembled
from trainer.tasks.scorer import Chunks
from trainer.text.tokens import Tokens, by_row

ROWS_AT_ONCE = 2048  # for each rank: enough to sort by length, and little to hold
_WHAT = "a forward pass"
Take = Callable[[Split, np.ndarray], Tokens]
Keep = Callable[[np.ndarray, np.ndarray], np.ndarray]  # from some outputs and their row numbers


def keep_all(outputs: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return outputs


class Forward:
    """Adds to the current graph. `renumber` maps token ids to rows of a cut-down word table.

    The heads of one session share `checked`, so that the same kernels are checked only once.
    """

    def __init__(
        self,
        config: Architecture,
        parameters: Parameters,
        head: Head,
        tuning: Tuning,
        renumber: np.ndarray | None = None,
        checked: set[kernel_check.Needs] | None = None,
    ) -> None:
        self._tuning, self._renumber = tuning, renumber
        self._config, self._plan = config, None
        self._shape = InferenceShape(tuning.token_cap, tuning.row_cap, Padding.of(config, tuning))
        self._is_checked, self._checked = False, set() if checked is None else checked
        with tf.name_scope("forward"):
            self._model = model_for(config, parameters, tuning, SAMPLE)
            self.outputs = self._model.forward(head)
            if tuning.xla:
                self._plan = Plan(placeholders(), tuning.triton, [self.outputs])

    def run_local(self, session: Session, tokens: Tokens, keep: Keep = keep_all) -> np.ndarray:
        """What `keep` makes of the outputs for `tokens`, in their order, by this rank alone.

        Where they come with words, a row's output is an array with an entry for each word.
        """

        def run(part: tuple[np.ndarray, Shape | None]) -> tuple[np.ndarray, np.ndarray]:
            rows, shape = part
            return rows, keep(self._run(session, tokens.take(rows), shape), rows)

        first, *others = self._cut(tokens)
        done = [run(first)]  # alone, as it may have to compile
        if not (others and self._plan):
            return assembled(itertools.chain(done, map(run, others)), len(tokens))
        with ThreadPoolExecutor(2) as pool:  # One prepares arrays while the other's program runs.
            return assembled(itertools.chain(done, pool.map(run, others)), len(tokens))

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
        parts, done = task.scorer.encoded(split), 0

        def chunks(part: Split) -> Chunks:
            nonlocal done
            take = functools.partial(task.scorer.tokens, part)

            def keep(outputs: np.ndarray, rows: np.ndarray) -> np.ndarray:
                return task.scorer.compacted(scoring.finite(outputs), part, rows)

            for rows in row_chunks(len(part), session.ranks):
                yield rows, self.run_sharded(session, rows, take, keep)
                done += len(rows)
                advance(math.ceil(done * len(split) / sum(map(len, parts))))

        return task.scorer.collected([chunks(part) for part in parts], split, session)

    def compile(self, session: Session, splits: Sequence[Split], take: Take) -> None:
        """Compile now, for one shape, so that evaluating these splits never has to."""
        if batch := self.usual_batch(session.ranks, splits, take):
            self._run(session, batch.tokens, batch.shape)

    def usual_batch(self, ranks: Ranks, splits: Sequence[Split], take: Take) -> MicroBatch | None:
        """Grow the shape until it serves all of `splits`, and return one of their micro-batches."""
        shape, batch, before = self._shape, None, None
        while before != shape.shape:
            before = shape.shape
            for split in splits:
                for rows in row_chunks(len(split), ranks):
                    tokens = take(split, _shard(rows, ranks))
                    batch = MicroBatch(tokens.take(shape.cut(tokens)[0][0]), shape=shape.shape)
        return batch

    def feed(self, tokens: Tokens, shape: Shape | None) -> Feed:
        if self._renumber is not None:
            tokens = dataclasses.replace(tokens, ids=self._renumber[tokens.ids])
        return self._model.feed(MicroBatch(tokens, shape=shape))

    def call(self, tokens: Tokens, shape: Shape | None) -> Call:
        assert self._plan is not None
        return self._plan.pack(self.feed(tokens, shape))

    def _cut(self, tokens: Tokens) -> list[tuple[np.ndarray, Shape | None]]:
        if self._tuning.xla:
            return list(self._shape.cut(tokens))
        caps = self._tuning.token_cap, self._tuning.row_cap
        return [(rows, None) for rows in batches.micro_batches(tokens.row_lengths, *caps)]

    def _run(self, session: Session, tokens: Tokens, shape: Shape | None) -> np.ndarray:
        if not self._is_checked:
            self._is_checked = True
            if (
                needs := kernel_check.Needs.of(self.outputs.graph, self._plan)
            ) not in self._checked:
                kernel_check.require(session, self._config, self._tuning, self._plan)
                self._checked.add(needs)
        if self._plan is None:
            found = session.run(_WHAT, self.outputs, self.feed(tokens, shape), len(tokens.ids))
        else:
            call = self.call(tokens, shape)
            is_new = not self._plan.is_bound(call.layout)
            with session.compiling() if is_new else contextlib.nullcontext():
                fetches, feed = call.for_session()
                (found,) = session.run(_WHAT, fetches, feed, len(tokens.ids))
        return by_row(found, tokens.words.counts) if tokens.words else found[: len(tokens)]


def chunk_size(ranks: Ranks) -> int:
    return ROWS_AT_ONCE * ranks.size


def row_chunks(rows: int, ranks: Ranks) -> Iterator[np.ndarray]:
    return (np.arange(some.start, some.stop) for some in slices(rows, chunk_size(ranks)))


def _shard(rows: np.ndarray, ranks: Ranks) -> np.ndarray:
    """A rank with no rows of its own repeats the first, so that no kernel gets an empty tensor."""
    return rows[ranks.rank :: ranks.size] if ranks.rank < len(rows) else rows[:1]
