"""What the token cache holds of tagged sentences, beside their text."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from trainer.data import arrays
from trainer.data.rows import Row
from trainer.data.token_cache import CacheWriter
from trainer.errors import UsageError
from trainer.tasks.tag.tagging import Column, Sentence, Tagging
from trainer.text.tokenizer import Tokenizer
from trainer.text.word_tokenizer import WordTokenizer

TYPES = {
    "type": "u1",  # of each token
    "word_bounds": "<i8",  # of each row
    "word_place": "<i4",  # `Words.places`
    "word_cell": "<i4",  # for each word, a place in the values of each column, then each feature
}
_FEW_LONG_WORDS = 0.001


class WordWriter(CacheWriter):
    def __init__(self, writer: arrays.Writer, tokenizer: Tokenizer) -> None:
        super().__init__(writer, tokenizer)
        assert isinstance(tokenizer, WordTokenizer)
        self._tokenizer = tokenizer
        self._bounds = arrays.Bounds(writer, "word_bounds")
        self._first: Sentence | None = None
        self._values: list[dict[str, int]] = []
        self._words = self._long_words = 0

    def add(self, rows: list[Row]) -> None:
        sentences = [row.extra for row in rows]
        measured = self._tokenizer.measure_sentences(sentences)
        words = measured.tokens.words
        assert words is not None
        self.write_tokens(measured)
        self._bounds.extend(words.counts)
        self.writer.append(
            type=measured.tokens.types,
            word_place=words.places,
            word_cell=np.fromiter((c for each in sentences for c in self._cells(each)), np.int32),
        )
        self._words += len(words.places)
        self._long_words += sum(len(word) > 1 for each in sentences for word in each.words)

    def finish(self) -> dict[str, Any]:
        return dataclasses.asdict(self._found())

    def _found(self) -> Tagging:
        """The files' columns, with their values in order of appearance and no scheme yet."""
        if (first := self._first) is None:
            return Tagging(())
        names = zip([*first.tags, *first.features], self._values, strict=True)
        columns = tuple(Column(name, tuple(values)) for name, values in names)
        by_character = self._long_words <= _FEW_LONG_WORDS * self._words
        heads = len(first.tags)
        return Tagging(columns[:heads], columns[heads:], first.predicate is not None, by_character)

    def _cells(self, sentence: Sentence) -> Iterator[int]:
        columns = [*sentence.tags.values(), *sentence.features.values()]
        if self._first is None:
            self._first, self._values = sentence, [{} for _ in columns]
        if (sentence.predicate is None) != (self._first.predicate is None):
            raise UsageError(
                "some of the files have predicates and others have none. Train semantic roles "
                "and other tags separately."
            )
        for cells in zip(*columns, strict=True):
            for cell, places in zip(cells, self._values, strict=True):
                yield places.setdefault(cell, len(places))
