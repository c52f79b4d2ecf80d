"""The forward pass without dropout, over any number of rows and ranks."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable

import numpy as np

from trainer.data import batches
from trainer.data.corpus import Split
from trainer.distributed.ranks import Ranks
from trainer.distributed.session import Session
from trainer.machine.quiet import tf
from trainer.models.config import BertConfig
from trainer.models.encoder import Encoder
from trainer.nn.inputs import Inputs
from trainer.nn.layout import SAMPLE, Layout
from trainer.nn.parameters import Parameters
from trainer.nn.tuning import Tuning
from trainer.text.tokens import Tokens, by_row

ROWS_AT_ONCE = 2048  # for each rank: enough to sort by length, and little to hold


class Forward:
    """Adds to the current graph. `renumber` maps token ids to rows of a cut-down word table."""

    def __init__(
        self,
        config: BertConfig,
        parameters: Parameters,
        head: Callable[[Encoder], tf.Tensor],
        tuning: Tuning,
        renumber: np.ndarray | None = None,
    ) -> None:
        self._config, self._tuning, self._renumber = config, tuning, renumber
        self._inputs = Inputs(Layout(SAMPLE, np.arange(1), config, tuning))
        with tf.name_scope("forward"):
            self._outputs = head(Encoder(config, parameters, self._inputs, tuning))

    def here(self, session: Session, tokens: Tokens) -> np.ndarray:
        """The outputs for `tokens`, in their order, computed by this rank alone.

        Where they come with words, a row's output is an array with an entry for each word.
        """
        if self._renumber is not None:
            tokens = dataclasses.replace(tokens, ids=self._renumber[tokens.ids])
        pieces = batches.pieces(tokens.row_lengths, self._tuning.token_cap, self._tuning.row_cap)
        outputs = []
        for rows in pieces:
            piece = tokens.take(rows)
            layout = Layout(piece, rows, self._config, self._tuning)
            feed = self._inputs.feed(layout)
            found = session.run("a forward pass", self._outputs, feed, len(layout.ids))
            outputs.append(by_row(found, piece.words.counts) if piece.words else found)
        return np.concatenate(outputs)[np.argsort(np.concatenate(pieces))]

    def spread(
        self, session: Session, rows: np.ndarray, take: Callable[[np.ndarray], Tokens]
    ) -> np.ndarray:
        """The outputs for `rows`, of which each rank computes a share and gets the whole."""
        ranks = session.ranks
        mine = ranks.together(lambda: self.here(session, take(rows[ranks.rank :: ranks.size])))
        outputs = np.empty((len(rows), *mine.shape[1:]), mine.dtype)
        for rank, share in enumerate(ranks.gather(mine)):
            outputs[rank :: ranks.size] = share
        return outputs

    def over(
        self,
        session: Session,
        split: Split,
        take: Callable[[Split, np.ndarray], Tokens],
        advance: Callable[[int], None] = lambda done: None,
    ) -> np.ndarray:
        """The outputs for a whole split. `advance` hears how many rows are done."""
        parts, size = [], chunk_size(session.ranks)
        for first in range(0, len(split), size):
            rows = np.arange(first, min(first + size, len(split)))
            parts.append(self.spread(session, rows, functools.partial(take, split)))
            advance(first + len(rows))
        return np.concatenate(parts)


def chunk_size(ranks: Ranks) -> int:
    return ROWS_AT_ONCE * ranks.size
