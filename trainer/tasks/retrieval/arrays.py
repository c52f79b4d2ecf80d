"""Pairs as arrays. A row's query, passage and negatives are texts of their own, numbered in turn.

Texts that differ only in width, case and white space have one key, as they do in the audit.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from trainer.data import hashes
from trainer.data.ragged import Arrays, Ragged
from trainer.data.rows import Row
from trainer.data.split import Split
from trainer.data.token_cache import of_tokens
from trainer.tasks.retrieval.tokenizer import PairTokenizer
from trainer.text.tokenizer import Measured
from trainer.text.tokens import spans, starts


def of_rows(rows: Sequence[Row], tokenizer: PairTokenizer) -> Arrays:
    """A row's `extra` is its negatives or its grade. A row of a corpus is a passage alone."""
    by_row = [_texts_of(row) for row in rows]
    every, counts = [text for own in by_row for text in own], np.array([*map(len, by_row)])
    firsts, is_query = starts(counts), np.zeros(len(every), bool)
    is_query[firsts] = counts > 1
    each = tokenizer.measure_apart(every, is_query)
    longest = np.maximum.reduceat(each.full_lengths, firsts)
    truncated = np.logical_or.reduceat(each.truncated, firsts)
    measured = Measured(replace(each.tokens, windows=counts), longest, truncated)
    keys = np.array([hashes.folded(text) for text in every], np.uint64)
    written = Ragged.of_bytes([text.encode() for text in every])
    assert each.tokens.prompt_lengths is not None
    found = of_tokens(measured, tokenizer.vocabulary) | {
        "windows": np.ones(len(rows), np.int32),
        "paired": np.zeros(len(rows), bool),
        "key": Ragged.of(keys, counts),
        "skipped": Ragged.of(each.tokens.prompt_lengths, counts),
        "bytes": Ragged.of(written.values, np.add.reduceat(written.counts, firsts)),
        "size": Ragged.of(written.counts, counts),
    }
    if isinstance(rows[0].extra, float):
        grades = np.array([row.extra for row in rows], np.float32)
        return found | {"target": grades[:, None], "signature": grades}
    return found | known_by_query(rows)


def known_by_query(rows: Sequence[Row]) -> Arrays:
    """A row's query is what leaks, and what a held-out dev keeps apart."""
    kinds = {"text_hash": hashes.exact, "folded_hash": hashes.folded}
    return {name: np.array([of(row.text) for row in rows], np.uint64) for name, of in kinds.items()}


def split(stored: Split, corpus: Split | None) -> Split:
    """It is related to its `texts`, which has a row for each, and to any `corpus`."""
    own, lengths = stored.arrays, stored.arrays["length"].values
    by_text = {name: Ragged.of(own[name].values, lengths) for name in ("id", "type")} | {
        "length": Ragged(lengths, np.arange(len(lengths) + 1)),
        "prompt_length": own["skipped"].values,
        "text": Ragged.of(own["bytes"].values, own["size"].values),
    }
    related = {"texts": replace(stored, arrays=by_text)}
    related |= {"corpus": split(corpus, None)} if corpus else {}
    stored = stored if "target" in own else stored.with_arrays(content=own["key"])
    return replace(stored, related=related)


def texts(split: Split, numbers: np.ndarray) -> Split:
    return split.related["texts"].subset(numbers)


def text(texts: Split, number: int) -> str:
    return texts.arrays["text"].row(texts.stored_row(number)).tobytes().decode()


def as_written(split: Split, row: int) -> list[str]:
    """A row's query, its passage and its negatives."""
    bounds, stored = split.arrays["key"].bounds, split.stored_row(row)
    return [text(split.related["texts"], n) for n in range(bounds[stored], bounds[stored + 1])]


def keys(split: Split, numbers: np.ndarray) -> np.ndarray:
    return split.arrays["key"].values[numbers]


def queries(split: Split, rows: np.ndarray | None = None) -> np.ndarray:
    """[rows] the number of each row's query. Its passage has the next, then its negatives."""
    return split.arrays["key"].bounds[split.stored_rows(rows)]


def negatives(split: Split, rows: np.ndarray | None = None) -> Ragged:
    """The numbers of each row's hard negatives."""
    firsts = queries(split, rows) + 2
    counts = split.arrays["key"].bounds[split.stored_rows(rows) + 1] - firsts
    return Ragged.of(spans(firsts, counts), counts)


class Candidates(NamedTuple):
    """The distinct passages and negatives of some rows, in the order of their keys."""

    keys: np.ndarray
    numbers: np.ndarray  # of a text with each key
    answers: np.ndarray  # [rows] the place of each row's passage


def candidates(split: Split, rows: np.ndarray | None = None) -> Candidates:
    passages = queries(split, rows) + 1
    numbers = np.append(passages, negatives(split, rows).values)
    found, places = np.unique(keys(split, numbers), return_inverse=True)
    firsts = np.full(len(found), len(numbers))  # `return_index` would need a far slower sort.
    np.minimum.at(firsts, places, np.arange(len(numbers)))
    return Candidates(found, numbers[firsts], places[: len(passages)])


def other_answers(split: Split, rows: np.ndarray, among: Candidates) -> np.ndarray:
    """[n, 2] places in `rows` and `among`, of answers that other rows give the same query."""
    asked, answered, has_others = split.derived(_answers)
    some = np.flatnonzero(has_others[rows])
    distinct, of_row = np.unique(split.get("folded_hash", rows[some]), return_inverse=True)
    first, end = (asked.searchsorted(distinct, side) for side in ("left", "right"))
    answers = Ragged.of(answered[spans(first, end - first)], end - first)
    places = among.keys.searchsorted(answers.values)
    present = among.keys.take(places, mode="clip") == answers.values
    counts = np.bincount(answers.owners[present], minlength=len(distinct))
    found = Ragged.of(places[present], counts)[of_row]
    owners = some[found.owners]
    return np.stack([owners, found.values], 1)[found.values != among.answers[owners]]


def _answers(split: Split) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The sorted keys of each distinct query and answer; and by row, if its query has several."""
    pairs = np.stack([split.folded_hashes, keys(split, queries(split) + 1)])
    pairs = pairs[:, np.lexsort(pairs[::-1])]
    asked, answered = np.ascontiguousarray(pairs[:, np.append(True, np.diff(pairs).any(axis=0))])
    return asked, answered, np.isin(split.folded_hashes, asked[1:][asked[1:] == asked[:-1]])


def _texts_of(row: Row) -> tuple[str, ...]:
    if row.pair is None:
        return (row.text,)
    return row.text, row.pair, *(row.extra if isinstance(row.extra, tuple) else ())
