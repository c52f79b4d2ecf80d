"""`trainer mine`: the pairs, each with hard negatives, in input order.

Each rank embeds its share of the passages once, and puts the vectors aside. They then stream past
the queries, of which each rank holds a bounded number at a time.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from typing import TypeVar

import numpy as np

from trainer import console
from trainer.data.split import Split
from trainer.distributed.ranks import Ranks
from trainer.distributed.session import Session
from trainer.inference import saved, scoring, vectors
from trainer.inference.predictor import Predictor
from trainer.machine.device import Device
from trainer.machine.quiet import tf
from trainer.models.embedding import Recipe
from trainer.progress import row_progress
from trainer.serving import destination, output
from trainer.serving.mine_settings import MineSettings
from trainer.serving.spool import Spool
from trainer.slices import slices
from trainer.tasks import mining
from trainer.text.tokens import Tokens

T = TypeVar("T")
BLOCKS_AT_ONCE = 16  # of queries, on each rank


def mine(settings: MineSettings, ranks: Ranks, device: Device) -> None:
    ranks.together(lambda: output.format_for(settings.output))
    inputs = ranks.on_first(lambda: destination.check_file(settings))
    model = ranks.from_first(lambda: saved.with_length(saved.read(settings.model)))
    chosen = ranks.together(lambda: vectors.choose(model, None, settings.max_length, None))
    given = settings.data, settings.read, settings.task_options, model.recipe or Recipe()
    extent = model.pretrained.vocabulary, chosen.tokenizer.max_length
    miner = ranks.together(lambda: mining.load(*given, *extent))
    rows, total = len(miner.split), len(miner.split) + miner.search.size
    predictor = Predictor(
        model, [chosen.output], ranks, device, settings.machine, settings.batch_size, rows=total
    )

    def embed(tokens: Tokens) -> np.ndarray:
        return scoring.finite(predictor.run_local(chosen.output, tokens))

    def put_aside(blocks: list[tuple[Split, range]]) -> None:
        spool.add([embed(part.take(np.array(some))) for part, some in blocks])

    def begun(blocks: list[range]) -> list[mining.Block]:
        return [mining.Block(miner, some, embed, settings.negatives) for some in blocks]

    session, found, done = Session(tf.Graph(), device, ranks), [], 0
    spool = Spool("the vectors of the passages")
    with closing(spool), row_progress(total, predictor.compile_seconds) as advance:
        for passages in _cut(miner.passage_blocks, ranks.size):
            ranks.together(partial(put_aside, passages[ranks.rank :: ranks.size]))
            advance(done := done + sum(len(some) for _, some in passages))
        for queries in _cut(miner.row_blocks, ranks.size * BLOCKS_AT_ONCE):
            blocks = ranks.together(partial(begun, queries[ranks.rank :: ranks.size]))
            while any(ranks.gather(not all(block.is_done for block in blocks))):
                _search([block for block in blocks if not block.is_done], spool, session)
            shares = ranks.gather([block.places for block in blocks])
            found += [shares[n % ranks.size][n // ranks.size] for n in range(len(queries))]
            advance(done := done + sum(map(len, queries)))
    lines = miner.lines(itertools.chain(*found))
    ranks.on_first(lambda: output.write(settings.output, lines, inputs or ()))
    if short := sum(int((places[:, -1] < 0).sum()) for places in found):
        console.warn(
            f"{short:,} of {rows:,} rows got fewer than {settings.negatives} negatives, since the "
            "other passages answer them or are near-copies of answers. Give more in --corpus."
        )
    console.say(
        f"Wrote {console.count(rows, 'row')} to {settings.output}, with negatives from "
        f"{console.count(miner.search.size, 'passage')}."
    )


def _search(blocks: list[mining.Block], spool: Spool, session: Session) -> None:
    """One pass over all ranks' passages, for this rank's queries."""
    ranks, searches = session.ranks, [block.begin(session) for block in blocks]

    def add(shares: list[list[np.ndarray]]) -> None:
        for search, passages in itertools.product(searches, itertools.chain(*shares)):
            search.add(passages)

    for own in spool:
        ranks.together(partial(add, ranks.gather(own)))
    ranks.together(lambda: [*map(mining.Block.end, blocks, searches)])


def _cut(blocks: list[T], size: int) -> Iterator[list[T]]:
    return (blocks[some] for some in slices(len(blocks), size))
