"""Sentences as word pieces, and the one piece at which each word is read."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from trainer.text.tokenizer import Measured, Tokenizer
from trainer.text.tokens import Tokens, Words, spans, starts
from trainer.text.vocabulary import Vocabulary


class Sentence(Protocol):
    """What a word tokenizer reads of a sentence."""

    @property
    def words(self) -> Sequence[str]: ...
    @property
    def features(self) -> Mapping[str, Sequence[str]]: ...
    @property
    def predicate(self) -> int | None: ...


class Feature(Protocol):
    """A column of word features, with the number of each value that the model knows."""

    @property
    def name(self) -> str: ...
    @property
    def places(self) -> Mapping[str, int]: ...


def usual_overlap(max_length: int) -> int:
    return (max_length - 2) // 4


class WordTokenizer(Tokenizer):
    """No word is lost: one without pieces is unknown, and windows cover the whole sentence.

    A word is spelled as it is after a space, and read at its first piece, in the window where that
    lies farthest from an edge. The pieces of a predicate have token type 1.
    """

    def __init__(
        self,
        vocabulary: Vocabulary,
        max_length: int,
        window_overlap: int | None,
        features: Sequence[Feature] = (),
    ) -> None:
        self._overlap = usual_overlap(max_length) if window_overlap is None else window_overlap
        super().__init__(vocabulary.for_words, max_length, self._overlap)
        self._features = features

    def encode_rows(self, rows: Sequence[Any]) -> Tokens:
        """Each row has its `sentence`."""
        return self.measure_sentences([row.extra for row in rows if row.extra]).tokens

    def count_truncated(self, rows: Sequence[Any]) -> int:
        return 0

    def measure_sentences(self, sentences: Sequence[Sentence]) -> Measured:
        counts = np.array([len(sentence.words) for sentence in sentences], np.int64)
        ids, sizes = self._pieces_of([word for each in sentences for word in each.words])
        edges = np.append(0, np.cumsum(sizes))[np.append(0, np.cumsum(counts))]
        origin, have = edges[:-1], np.diff(edges)

        template = self.vocabulary.single
        room = self.max_length - len(template)
        stride = room - self._overlap
        windows = 1 + np.maximum(0, -((room - have) // stride))
        offset = stride * spans(np.zeros_like(windows), windows)
        taken = np.minimum(room, np.repeat(have, windows) - offset)
        first_pieces = np.repeat(origin, windows) + offset
        framed = self._frame(ids, first_pieces[None], taken[None], np.zeros(len(taken), bool))
        marked = [at == each.predicate for each in sentences for at in range(len(each.words))]
        in_predicate = np.append(np.repeat(np.array(marked, bool), sizes), False)
        types = in_predicate[framed.sources].astype(np.int32)

        first = starts(sizes) - np.repeat(origin, counts)
        window = np.clip((first - self._overlap // 2) // stride, 0, np.repeat(windows, counts) - 1)
        places = window * (self.max_length - stride) + first + template.text_slots[0]
        words = Words(counts, places, self._feature_ids(sentences, len(places)))
        tokens = Tokens(framed.ids, types, framed.lengths, windows, words=words)
        return Measured(tokens, have + len(template), np.zeros(len(sentences), bool))

    def _pieces_of(self, words: list[str]) -> tuple[np.ndarray, np.ndarray]:
        """Each distinct word is tokenised once."""
        numbers: dict[str, int] = {}
        chosen = np.array([numbers.setdefault(word, len(numbers)) for word in words], np.int64)
        ids, sizes = self.pieces(list(numbers))
        origin = np.where(sizes > 0, starts(sizes), len(ids))[chosen]
        sizes = np.maximum(sizes, 1)[chosen]
        unknown = self.vocabulary.unknown_id
        return np.append(ids, self.vocabulary.pad_id if unknown is None else unknown)[
            spans(origin, sizes)
        ], sizes

    def _feature_ids(self, sentences: Sequence[Sentence], words: int) -> np.ndarray:
        found = np.zeros((words, len(self._features)), np.int64)
        for at, column in enumerate(self._features):
            cells = (cell for sentence in sentences for cell in sentence.features[column.name])
            found[:, at] = [column.places.get(cell, -1) + 1 for cell in cells]
        return found
