"""A question beside each window of its context, and the characters that each token stands for."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np

from trainer.text.tokenizer import Measured, Tokenizer
from trainer.text.tokens import Tokens, Words, spans, starts

NULL = -1  # both offsets of a window's first token, which stands for "no answer in this window"


class QuestionTokenizer(Tokenizer):
    """The context moves from window to window. A question is cut only beyond half a window."""

    def measure(self, texts: Sequence[str], pairs: Sequence[str | None] | None = None) -> Measured:
        """The tokens come `with_offsets`. A context that questions share is tokenised once."""
        contexts = [pair or "" for pair in pairs or [""] * len(texts)]
        numbers: dict[str, int] = {}
        chosen = [numbers.setdefault(text, len(numbers)) for text in (*texts, *contexts)]
        ids, offsets, counts = self.located_pieces(list(numbers))
        pieces, counts = spans(starts(counts)[chosen], counts[chosen]), counts[chosen]
        measured, sources = self._cut(ids[pieces], counts, np.ones(len(texts), bool))
        in_context = sources >= counts[: len(texts)].sum()
        found = np.zeros((len(sources), 2), np.int64)
        found[in_context] = offsets[pieces[sources[in_context]]]
        found[starts(measured.tokens.lengths)] = NULL
        return dataclasses.replace(measured, tokens=with_offsets(measured.tokens, found))

    def _moves(self, have: np.ndarray) -> np.ndarray:
        return np.array([[False], [True]])


def with_offsets(tokens: Tokens, offsets: np.ndarray | None = None) -> Tokens:
    """Make each token a word, since a head gives an output for each of those.

    Its features are its start and end in the cleaned context, or (0, 0) outside the context.
    """
    lengths = tokens.row_lengths.astype(np.int64)
    offsets = np.zeros((len(tokens.ids), 2), np.int64) if offsets is None else offsets
    words = Words(lengths, spans(np.zeros_like(lengths), lengths), offsets)
    return dataclasses.replace(tokens, words=words)
