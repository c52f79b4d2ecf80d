"""Queries and passages are tokenised apart, each after its own prompt."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from trainer.models.embedding import Recipe
from trainer.text.tokenizer import Measured, Tokenizer
from trainer.text.tokens import joined
from trainer.text.vocabulary import Vocabulary

QUERY, PASSAGE = "query", "passage"
# sentence-transformers takes a passage's prompt from the first of these names that a model has.
_PASSAGE_NAMES = ("document", PASSAGE, "corpus")


def with_prompts(recipe: Recipe, query: str | None, passage: str | None) -> Recipe:
    """A recipe with a prompt for queries and one for passages: those given, or else its own."""
    own = recipe.prompts
    default = own.get(recipe.default_prompt or "", "")
    query = query or own.get(QUERY, default)
    named = [own[name] for name in _PASSAGE_NAMES if name in own] or [default]
    # That library saves an empty "document" prompt for any model.
    passages = passage or next(filter(None, named), "")
    prompts = {**own, QUERY: query, PASSAGE: passage or own.get(PASSAGE) or passages}
    prompts[_PASSAGE_NAMES[0]] = passages
    default_prompt = QUERY if query and query == passages else recipe.default_prompt
    return dataclasses.replace(recipe, prompts=prompts, default_prompt=default_prompt)


class PairTokenizer(Tokenizer):
    def __init__(self, vocabulary: Vocabulary, max_length: int, recipe: Recipe) -> None:
        self._queries = recipe.tokenizer(vocabulary, max_length, QUERY)
        self._passages = recipe.tokenizer(vocabulary, max_length, _PASSAGE_NAMES[0])
        super().__init__(self._queries.vocabulary, max_length)

    def measure_apart(self, texts: Sequence[str], is_query: np.ndarray) -> Measured:
        """A row for each text."""
        one = self._queries.measure(list(itertools.compress(texts, is_query)))
        two = self._passages.measure(list(itertools.compress(texts, ~is_query)))
        order = np.argsort(np.argsort(~is_query, kind="stable"))
        skipped = np.where(is_query, self._queries.prompt_length, self._passages.prompt_length)
        tokens = joined([one.tokens, two.tokens]).take(order)
        return Measured(
            dataclasses.replace(tokens, prompt_lengths=skipped),
            np.append(one.full_lengths, two.full_lengths)[order],
            np.append(one.truncated, two.truncated)[order],
        )

    def as_read(self, rows: Sequence[Any]) -> list[Any]:
        """The queries, and then the passages."""
        queries = [row._replace(pair=None, extra=QUERY) for row in rows]
        return queries + [row._replace(text=row.pair, pair=None, extra=PASSAGE) for row in rows]

    def measure_rows(self, rows: Sequence[Any]) -> Measured:
        is_query = np.array([row.extra == QUERY for row in rows], bool)
        return self.measure_apart([row.text for row in rows], is_query)

    def count_truncated(self, rows: Sequence[Any]) -> int:
        return int(self.measure_rows(self.as_read(rows)).truncated.reshape(2, -1).any(0).sum())
