"""What the token cache holds of a row: a sequence for its query, its passage and each negative."""

from __future__ import annotations

import dataclasses

import numpy as np

from trainer.data import arrays, hashes
from trainer.data.rows import Row
from trainer.data.token_cache import CacheWriter
from trainer.tasks.retrieval.tokenizer import PairTokenizer, prompt_lengths
from trainer.text.tokenizer import Measured, Tokenizer
from trainer.text.tokens import starts

TYPES = {
    "key": "<u8",  # of each sequence: `hashes.folded` of its text
    "prompt_length": "<i4",  # of each sequence
    "query_hash": "<u8",  # of each row: `hashes.exact` of its first text
    "grade": "<f4",  # of each row; 0 where pairs are not graded
    "negative": "u1",  # UTF-8
    "negative_bounds": "<i8",  # of each negative
}


class PairWriter(CacheWriter):
    """A row's `extra` is its negatives or its grade. A row of a corpus is a passage alone."""

    def __init__(self, writer: arrays.Writer, tokenizer: Tokenizer) -> None:
        super().__init__(writer, tokenizer)
        assert isinstance(tokenizer, PairTokenizer)
        self._tokenizer = tokenizer
        self._bounds = arrays.Bounds(writer, "negative_bounds")

    def add(self, rows: list[Row]) -> None:
        by_row = [_texts(row) for row in rows]
        texts, counts = [text for own in by_row for text in own], np.array([*map(len, by_row)])
        firsts, is_query = starts(counts), np.zeros(len(texts), bool)
        is_query[firsts] = counts > 1
        each = self._tokenizer.measure_apart(texts, is_query)
        longest = np.maximum.reduceat(each.full_lengths, firsts)
        truncated = np.logical_or.reduceat(each.truncated, firsts)
        self.write_tokens(
            Measured(dataclasses.replace(each.tokens, windows=counts), longest, truncated)
        )
        if negatives := [text.encode() for own in by_row for text in own[2:]]:
            self._bounds.extend([*map(len, negatives)])
        self.writer.append(
            key=[hashes.folded(text) for text in texts],
            prompt_length=prompt_lengths(each.tokens),
            query_hash=[hashes.exact(row.text) for row in rows],
            grade=[row.extra if isinstance(row.extra, float) else 0 for row in rows],
            negative=np.frombuffer(b"".join(negatives), np.uint8),
        )

    def finish(self) -> None:
        pass


def _texts(row: Row) -> tuple[str, ...]:
    if row.pair is None:
        return (row.text,)
    return row.text, row.pair, *(row.extra if isinstance(row.extra, tuple) else ())
