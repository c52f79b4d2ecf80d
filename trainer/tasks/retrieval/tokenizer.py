"""Queries and passages are tokenised apart, each after its own prompt."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from trainer.models.embedding import Recipe
from trainer.text.tokenizer import Measured, Tokenizer
from trainer.text.tokens import Tokens, joined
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
    passages = passage or next(
        filter(None, named), ""
    )  # It saves an empty "document" for any model.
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
        skipped = np.append(prompt_lengths(one.tokens), prompt_lengths(two.tokens))
        tokens = dataclasses.replace(joined([one.tokens, two.tokens]), prompt_lengths=skipped)
        full_lengths = np.append(one.full_lengths, two.full_lengths)[order]
        return Measured(
            tokens.take(order), full_lengths, np.append(one.truncated, two.truncated)[order]
        )

    def encode_rows(self, rows: Sequence[Any]) -> Tokens:
        """Of rows with one text each, whose `extra` is QUERY or PASSAGE."""
        is_query = np.array([row.extra == QUERY for row in rows], bool)
        return self.measure_apart([row.text for row in rows], is_query).tokens

    def count_truncated(self, rows: Sequence[Any]) -> int:
        queries = self._queries.measure([row.text for row in rows])
        passages = self._passages.measure([row.pair for row in rows])
        return int((queries.truncated | passages.truncated).sum())


def prompt_lengths(tokens: Tokens) -> np.ndarray:
    """[rows] the tokens at the start of each that pooling skips."""
    given = tokens.prompt_lengths
    return np.zeros(len(tokens), np.int64) if given is None else given
