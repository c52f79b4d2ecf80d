"""Sentences as tokens, and the one token at which each word is read."""

from __future__ import annotations

import bisect
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from trainer.tasks.tag.tagging import Sentence, Tagging
from trainer.text.cleaning import composed
from trainer.text.tokenizer import Measured, Tokenizer
from trainer.text.tokens import Words, spans, starts
from trainer.text.vocabulary import Vocabulary

MOST_WORDS = 20_000  # All the windows of a row are in memory together, so a longer text is cut.


def usual_overlap(max_length: int) -> int:
    return (max_length - 2) // 4


class SentenceTokenizer(Tokenizer):
    """No word is lost: one without pieces is unknown, and windows cover the whole sentence.

    A word is spelled as it is after a space, unless the model reads raw text as it runs. It is
    read at its first piece, in the window where that lies farthest from an edge. The pieces of a
    predicate have token type 1.
    """

    most_windows = sys.maxsize

    def __init__(
        self,
        vocabulary: Vocabulary,
        max_length: int,
        window_overlap: int | None,
        tagging: Tagging | None = None,
    ) -> None:
        self._overlap = usual_overlap(max_length) if window_overlap is None else window_overlap
        super().__init__(vocabulary.for_words, max_length, self._overlap)
        self._tagging, self._running = tagging or Tagging(()), Tokenizer(vocabulary, max_length)

    def as_read(self, rows: Sequence[Any]) -> list[Any]:
        """Words that share a token become one word, and a long document several rows."""
        sentences = [row.extra for row in rows]
        if self._runs(sentences):
            _, _, firsts, covered = self._by_offsets(sentences)
            edges = np.cumsum([len(each.words) for each in sentences])[:-1]
            tokens = np.split(np.where(covered, firsts, -1), edges)
            sentences = list(map(_joined, sentences, tokens))
        pairs = zip(rows, sentences, strict=True)
        return [row._replace(extra=part) for row, whole in pairs for part in _parts(whole)]

    def count_truncated(self, rows: Sequence[Any]) -> int:
        return 0

    def measure_rows(self, rows: Sequence[Any]) -> Measured:
        sentences: list[Sentence] = [row.extra for row in rows]
        counts = np.array([len(sentence.words) for sentence in sentences], np.int64)
        if self._runs(sentences):
            ids, have, firsts, _ = self._by_offsets(sentences)
            types = np.zeros(len(ids), bool)
        else:
            ids, sizes = self._by_word([word for each in sentences for word in each.words])
            have = np.diff(np.append(0, np.cumsum(sizes))[np.append(0, np.cumsum(counts))])
            marked = [at == each.predicate for each in sentences for at in range(len(each.words))]
            firsts, types = starts(sizes), np.repeat(np.array(marked, bool), sizes)

        measured, sources = self._cut(ids, have, np.zeros(len(have), bool))
        tokens, template = measured.tokens, self.vocabulary.single
        stride = self.max_length - len(template) - self._overlap
        first, last = (
            firsts - np.repeat(starts(have), counts),
            np.repeat(tokens.windows - 1, counts),
        )
        window = np.clip((first - self._overlap // 2) // stride, 0, last)
        places = window * (self.max_length - stride) + first + template.text_slots[0]
        words = Words(counts, places, self._feature_ids(sentences, len(places)))
        types = np.append(types, False)[sources].astype(np.int32)
        return replace(measured, tokens=replace(tokens, types=types, words=words))

    def _runs(self, sentences: Sequence[Sentence]) -> bool:
        return self._tagging.running_text and any(each.raw for each in sentences)

    def _by_word(self, words: list[str]) -> tuple[np.ndarray, np.ndarray]:
        """The pieces, and how many each word has. Each distinct word is tokenised once."""
        numbers: dict[str, int] = {}
        chosen = np.array([numbers.setdefault(word, len(numbers)) for word in words], np.int64)
        ids, sizes = self.pieces(list(numbers))
        origin = np.where(sizes > 0, starts(sizes), len(ids))[chosen]
        sizes, unknown = np.maximum(sizes, 1)[chosen], self.vocabulary.unknown_id
        ids = np.append(ids, self.vocabulary.pad_id if unknown is None else unknown)
        return ids[spans(origin, sizes)], sizes

    def _by_offsets(self, sentences: Sequence[Sentence]) -> tuple[np.ndarray, ...]:
        """The pieces of running text and how many each sentence has; and for each word, the first
        piece that reaches it, and whether that holds any of it.
        """
        found, done, mark = [], 0, self.vocabulary.space_mark
        for sentence in sentences:
            if sentence.raw is None:  # A caller's own words, among raw texts.
                ids, sizes = self._by_word(list(sentence.words))
                firsts, covered = starts(sizes), sizes > 0
            else:
                text, words = _cleaned(sentence)
                ids, offsets, _ = self._running.located_pieces([text])
                # A space that the tokenizer adds has the offsets of the character after it.
                ends = offsets[:, 1] * [self.vocabulary.pieces[each] != mark for each in ids]
                firsts = np.maximum.accumulate(ends).searchsorted(words[:, 0], "right")
                covered = np.append(offsets[:, 0], len(text))[firsts] < words[:, 1]
                firsts = np.minimum(firsts, max(len(ids) - 1, 0))
            found.append((ids, [len(ids)], done + firsts, covered))
            done += len(ids)
        return tuple(map(np.concatenate, zip(*found, strict=True)))

    def _feature_ids(self, sentences: Sequence[Sentence], words: int) -> np.ndarray:
        found = np.zeros((words, len(self._tagging.features)), np.int64)
        for at, column in enumerate(self._tagging.features):
            cells = (cell for sentence in sentences for cell in sentence.features[column.name])
            found[:, at] = [column.places.get(cell, -1) + 1 for cell in cells]
        return found


def _cleaned(sentence: Sentence) -> tuple[str, np.ndarray]:
    """A raw text from its first word to its last, with accents composed; and [words, 2] there."""
    assert sentence.raw is not None
    text, edges = sentence.raw.text, np.ravel(sentence.raw.offsets).astype(int).tolist()
    parts = [
        composed(text[start:end]) for start, end in zip(edges[:1] + edges, edges, strict=False)
    ]
    return "".join(parts), np.cumsum(list(map(len, parts)), dtype=int).reshape(-1, 2)


def _joined(sentence: Sentence, tokens: np.ndarray) -> Sentence:
    """With one word for each of the `tokens` that its words are read at. -1 drops a word."""
    if (raw := sentence.raw) is None:
        return sentence
    by_token: dict[int, list[int]] = {}
    for token, (start, end) in zip(tokens.tolist(), raw.offsets, strict=True):
        if token >= 0:
            by_token.setdefault(token, [start, end])[1] = end
    offsets = list(by_token.values())
    words = tuple(raw.text[start:end] for start, end in offsets)
    return sentence._replace(words=words, raw=raw._replace(offsets=offsets))


def _parts(sentence: Sentence) -> Iterator[Sentence]:
    """Runs of at most `MOST_WORDS` of a raw text, cut between paragraphs where it has any."""
    raw = sentence.raw
    if raw is None or len(sentence.words) <= MOST_WORDS or sentence.predicate is not None:
        yield sentence
        return
    paragraphs, start = [0, *sentence.paragraph_starts(), len(sentence.words)], 0
    while start < len(sentence.words):
        last = paragraphs[bisect.bisect_right(paragraphs, start + MOST_WORDS) - 1]
        run = slice(start, last if last > start else start + MOST_WORDS)
        features = {name: cells[run] for name, cells in sentence.features.items()}
        own = raw._replace(offsets=raw.offsets[run])
        yield Sentence(sentence.words[run], {}, features, raw=own, goes_on=start > 0)
        start = run.stop
