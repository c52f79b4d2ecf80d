"""Splits of pairs. Their queries and passages are texts of their own, numbered as they are cached.

Texts that differ only in width, case and white space count as one text, as they do in the audit.
"""

from __future__ import annotations

import dataclasses
import hashlib
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from trainer.data.split import Split, items
from trainer.data.token_cache import Stored
from trainer.text.tokens import Tokens, spans


class Texts(Split):
    """Some texts of a file, each as a row of its own. It has their tokens alone."""

    def take(self, rows: np.ndarray) -> Tokens:
        skipped = self._arrays["prompt_length"][self._stored_rows(rows)].astype(np.int64)
        return dataclasses.replace(super().take(rows), prompt_lengths=skipped)


class PairSplit(Split):
    def __init__(
        self, stored: Stored, corpus: Stored | None, rows: np.ndarray | None = None
    ) -> None:
        super().__init__(stored, (), rows)
        self.corpus = corpus
        self.keys = self._arrays["key"]  # by a text's number; equal for equal texts

    def subset(self, rows: np.ndarray) -> Self:
        return type(self)(self.stored, self.corpus, self._stored_rows(rows))

    @property
    def most_windows(self) -> int:
        return 1

    @property
    def paired(self) -> np.ndarray:
        """No sequence has two texts."""
        return np.zeros(len(self), bool)

    def queries(self, rows: np.ndarray | None = None) -> np.ndarray:
        """[rows] the number of each row's query. Its passage has the next, then its negatives."""
        stored = self._rows if rows is None else self._stored_rows(rows)
        return self._arrays["sequence_bounds"][:-1][stored]

    def texts(self, numbers: np.ndarray) -> Texts:
        return Texts(self._by_text, (), numbers)

    @cached_property
    def _by_text(self) -> Stored:
        bounds = {"sequence_bounds": np.arange(len(self.keys) + 1)}
        return dataclasses.replace(self.stored, arrays=self._arrays | bounds)


class GradedSplit(PairSplit):
    def targets(self, rows: np.ndarray) -> np.ndarray:
        return self._arrays["grade"][self._stored_rows(rows), None]

    def signatures(self, rows: np.ndarray) -> np.ndarray:
        return self.targets(rows)[:, 0]

    def both_texts(self, rows: np.ndarray) -> Texts:
        """The first texts, and then the second ones."""
        return self.texts(np.append(self.queries(rows), self.queries(rows) + 1))


class Candidates(NamedTuple):
    """The distinct passages and negatives of some rows, in the order of their keys."""

    keys: np.ndarray
    numbers: np.ndarray  # of a text with each key
    answers: np.ndarray  # [rows] the place of each row's passage


class SearchSplit(PairSplit):
    """A row is known by its query: that is what leaks, and what a held-out dev keeps apart."""

    @property
    def text_hashes(self) -> np.ndarray:
        return self._arrays["query_hash"][self._rows]

    @cached_property
    def folded_hashes(self) -> np.ndarray:
        return self.keys[self.queries()]

    def digest(self) -> str:
        keys = self.keys[items(self._arrays["sequence_bounds"], self._all_stored)[0]]
        return hashlib.sha256(
            self._arrays["text_hash"][self._rows].tobytes() + keys.tobytes()
        ).hexdigest()

    def negatives(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The numbers of the rows' hard negatives, and how many each row has."""
        firsts = self.queries(rows) + 2
        counts = self._arrays["sequence_bounds"][self._stored_rows(rows) + 1] - firsts
        return spans(firsts, counts), counts

    def candidates(self, rows: np.ndarray) -> Candidates:
        numbers = np.append(self.queries(rows) + 1, self.negatives(rows)[0])
        keys, firsts, places = np.unique(self.keys[numbers], return_index=True, return_inverse=True)
        return Candidates(keys, numbers[firsts], places[: len(rows)])

    def other_answers(self, rows: np.ndarray, among: Candidates) -> np.ndarray:
        """[n, 2] places in `rows` and `among`, of answers that other rows give the same query."""
        queries, of_row = np.unique(self.folded_hashes[rows], return_inverse=True)
        asked, answered = self._answers
        first, end = (asked.searchsorted(queries, side) for side in ("left", "right"))
        answers = answered[spans(first, end - first)]
        places = among.keys.searchsorted(answers)
        present = among.keys.take(places, mode="clip") == answers
        owners = np.repeat(np.arange(len(queries)), end - first)[present]
        chosen, counts = items(owners.searchsorted(np.arange(len(queries) + 1)), of_row)
        pairs = np.stack([np.repeat(np.arange(len(rows)), counts), places[present][chosen]], axis=1)
        return pairs[pairs[:, 1] != among.answers[pairs[:, 0]]]

    def passage(self, number: int) -> str:
        """The passage or the negative with this number."""
        bounds = self._arrays["sequence_bounds"]
        row = int(bounds.searchsorted(number, "right")) - 1
        if number == bounds[row] + 1:
            return self._string(2 * row + 1)
        start, end = self._arrays["negative_bounds"][number - 2 * (row + 1) :][:2]
        return self._arrays["negative"][start:end].tobytes().decode()

    @property
    def _all_stored(self) -> np.ndarray:
        return self._stored_rows(np.arange(len(self)))

    @cached_property
    def _answers(self) -> np.ndarray:
        """[2, n] the keys of each distinct query and answer, sorted by the query's."""
        pairs = np.stack([self.folded_hashes, self.keys[self.queries() + 1]])
        pairs = pairs[:, np.lexsort(pairs[::-1])]
        return np.ascontiguousarray(pairs[:, np.append(True, np.diff(pairs).any(axis=0))])
