"""Texts to token ids, as the model's own tokenizer gives them, truncated or cut into windows."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from trainer import console
from trainer.errors import UsageError
from trainer.text.cleaning import clean
from trainer.text.tokens import Tokens, spans, starts
from trainer.text.vocabulary import Vocabulary

MOST_WINDOWS = 128  # A row's windows must fit in memory together; the rest is cut and counted.
# The library needs hundreds of bytes for each character, so it gets text in measured portions.
_SEGMENT = 10_000
_PORTION = 200_000
_LAST_BREAK = re.compile(r".*[ \t\n,。，、！？]", re.DOTALL)
_LAST_WORD_END = re.compile(r".*\S(?= \S)", re.DOTALL)
_Segment = tuple[int, int, str]  # the number of its text, its place there, and its characters


class TextRow(Protocol):
    """What a tokenizer reads of a row of data."""

    @property
    def text(self) -> str: ...
    @property
    def pair(self) -> str | None: ...


@dataclass(frozen=True)
class Measured:
    tokens: Tokens
    full_lengths: np.ndarray  # [rows] tokens as one sequence, had nothing been cut
    truncated: np.ndarray  # [rows] whether some of the text is in no window


class Batch(NamedTuple):
    """Some rows of data, ready for a prediction."""

    rows: list[Any]  # as the encoder reads them
    tokens: Tokens
    truncated: int  # the rows of data that lose some of their text


class Tokenizer:
    """Every text is cleaned first. Thread-safe; `encode` uses all cores."""

    most_windows = MOST_WINDOWS

    def __init__(
        self, vocabulary: Vocabulary, max_length: int, window_overlap: int | None = None
    ) -> None:
        if window_overlap is not None and window_overlap >= max_length - len(vocabulary.single):
            raise UsageError(
                f"--window-overlap {window_overlap} leaves no room for new text in a window of "
                f"--max-length {max_length}. Try {max_length // 4}."
            )
        self.vocabulary = vocabulary
        self.max_length, self.window_overlap = max_length, window_overlap

    def encode(self, texts: Sequence[str], pairs: Sequence[str | None] | None = None) -> Tokens:
        return self.measure(texts, pairs).tokens

    def encode_rows(self, rows: Sequence[TextRow]) -> Tokens:
        return self.measure_rows(rows).tokens

    def measure_rows(self, rows: Sequence[TextRow]) -> Measured:
        return self.measure([row.text for row in rows], [row.pair for row in rows])

    def as_read(self, rows: Sequence[Any]) -> list[Any]:
        """The rows that the encoder reads to predict on these, and that `predictions` gets."""
        return list(rows)

    def batch(self, rows: Sequence[Any]) -> Batch:
        measured = self.measure_rows(read := self.as_read(rows))
        cut = measured.truncated  # Where a row's texts are read apart, all first ones come first.
        count = cut.reshape(-1, len(rows)).any(axis=0).sum() if cut.any() else 0
        return Batch(read, measured.tokens, int(count))

    def count_truncated(self, rows: Sequence[TextRow]) -> int:
        """How many of the rows lose some of their text."""
        room = self.max_length - len(self.vocabulary.pair)
        # A token takes at least a byte, unless it is a space that the tokenizer put there.
        room //= 2 if self.vocabulary.space_mark else 1
        long = [row for row in rows if len(f"{row.text} {row.pair}".encode()) > room]
        return int(self.measure_rows(long).truncated.sum())

    def measure(self, texts: Sequence[str], pairs: Sequence[str | None] | None = None) -> Measured:
        """`encode`, and how much of each row was too long."""
        pairs = [None] * len(texts) if pairs is None else pairs
        paired = np.array([pair is not None for pair in pairs], bool)
        seconds = (pair for pair in pairs if pair is not None)
        return self._cut(*self.pieces([*texts, *seconds]), paired)[0]

    def located_pieces(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """`pieces`, and between the ids and the counts, [pieces, 2] the start and end of each in
        `clean` of its text. Spaces at its edges are left out.
        """
        ids: list[int] = []
        found: list[tuple[int, int]] = []
        counts = np.zeros(len(texts), np.int64)
        for segments in _portions(texts, self.vocabulary):
            encodings = self.vocabulary.backend.encode_batch(
                [text for _, _, text in segments], add_special_tokens=False
            )
            for (owner, start, text), encoding in zip(segments, encodings, strict=True):
                places = encoding.offsets
                if self.vocabulary.space_mark:
                    places = [_without_spaces(text, *place) for place in places]
                found += ((start + first, start + end) for first, end in places)
                counts[owner] += len(encoding)
                ids += encoding.ids
        return np.array(ids, np.int32), np.array(found, np.int64).reshape(-1, 2), counts

    def pieces(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """The ids of whole texts, end to end and without special tokens; and each text's count."""
        ids, counts = [b""], np.zeros(len(texts), np.int64)
        for segments in _portions(texts, self.vocabulary):
            found = self.vocabulary.word_cache.encode([text for _, _, text in segments])
            ids.append(b"".join(found))
            np.add.at(counts, [owner for owner, _, _ in segments], list(map(len, found)))
        return np.frombuffer(b"".join(ids), np.int32), counts // 4

    def _cut(
        self, ids: np.ndarray, counts: np.ndarray, paired: np.ndarray
    ) -> tuple[Measured, np.ndarray]:
        """Sequences from the `pieces` of all first texts and then all second ones.

        Beside them, each token's place among the pieces, or -1 for a special token.
        """
        # Each array of shape [2, rows] has the first texts above the second ones.
        have, origin = np.zeros((2, 2, len(paired)), np.int64)
        have[0], have[1, paired] = np.split(counts, [len(paired)])
        origin[0], origin[1, paired] = np.split(starts(counts), [len(paired)])
        special = np.where(paired, len(self.vocabulary.pair), len(self.vocabulary.single))
        kept = _longest_first(have, np.maximum(self.max_length - special, 0))
        windows, stride = self._windows(have, kept)
        row = np.repeat(np.arange(len(paired)), windows)
        offset = stride[:, row] * (np.arange(len(row)) - starts(windows)[row])
        if self.vocabulary.keeps_end and self.window_overlap is None:
            offset = have - kept
        taken = np.minimum(kept[:, row], have[:, row] - offset)
        ids, types, sources, lengths = self._frame(ids, origin[:, row] + offset, taken, paired[row])
        truncated = (kept + stride * (windows - 1) < have).any(axis=0)
        tokens = Tokens(ids, types, lengths, windows)
        return Measured(tokens, have.sum(axis=0) + special, truncated), sources

    def _windows(self, have: np.ndarray, kept: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Windows for each row, and how far each text moves on."""
        if self.window_overlap is None:
            return np.ones(have.shape[1], np.int64), np.zeros_like(have)
        moves = self._moves(have) & (kept > 0)
        overlap = np.where(self.window_overlap < kept, self.window_overlap, kept // 2)
        stride = (kept - overlap) * moves
        further = -((kept - have) // np.maximum(stride, 1)) * moves
        return np.minimum(1 + further.sum(axis=0), self.most_windows), stride

    def _moves(self, have: np.ndarray) -> np.ndarray:
        """Which text of each row moves from window to window: of a pair, the longer."""
        return np.stack([have[0] > have[1], have[0] <= have[1]])

    def _frame(
        self, pieces: np.ndarray, origin: np.ndarray, taken: np.ndarray, paired: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        """Fill in the templates. Each text of a sequence is `taken` pieces from its `origin`."""
        single, pair = self.vocabulary.single, self.vocabulary.pair
        lengths = taken.sum(axis=0) + np.where(paired, len(pair), len(single))
        ids, types = np.empty((2, lengths.sum()), np.int32)
        sources = np.full(len(ids), -1, np.int64)
        for template, chosen in ((single, ~paired), (pair, paired)):
            if not chosen.any():
                continue
            place, texts = starts(lengths)[chosen], itertools.count()
            for token, token_type in zip(template.ids, template.types, strict=True):
                if token >= 0:
                    ids[place], types[place] = token, token_type
                    place = place + 1
                    continue
                text = next(texts)
                count = taken[text, chosen]
                places, source = spans(place, count), spans(origin[text, chosen], count)
                ids[places], types[places], sources[places] = pieces[source], token_type, source
                place = place + count
        return ids, types, sources, lengths


def warn_of_cuts(truncated: int, count: int, tokenizer: Tokenizer) -> None:
    if truncated:
        console.warn(
            f"{truncated:,} of {count:,} rows are too long, and the model misses their end. It "
            f"reads {tokenizer.max_length:,} tokens at a time."
        )


def _longest_first(have: np.ndarray, room: np.ndarray) -> np.ndarray:
    """Tokens kept of each text: the longer is cut first, as by transformers' `longest_first`."""
    shorter = np.minimum(have.min(axis=0), room // 2)
    longer = np.minimum(have.max(axis=0), room - shorter)
    return np.where(have[0] > have[1], [longer, shorter], [shorter, longer])


def _without_spaces(text: str, start: int, end: int) -> tuple[int, int]:
    part = text[start:end].lstrip()
    return end - len(part), end - len(part) + len(part.rstrip())


def _portions(texts: Sequence[str], vocabulary: Vocabulary) -> Iterator[list[_Segment]]:
    """The cleaned texts in segments, as many at a time as the library should be given."""
    segments: list[_Segment] = []
    size = 0
    # Where spaces are part of tokens, only a cut just before one leaves the ids as they are.
    most, breaks = (_PORTION, _LAST_WORD_END) if vocabulary.space_mark else (_SEGMENT, _LAST_BREAK)
    for owner, text in enumerate(map(clean, texts)):
        parts = ((owner, 0, text),) if len(text) <= most else _segments(owner, text, most, breaks)
        for segment in parts:
            segments.append(segment)
            if (size := size + len(segment[2]) + 10) > _PORTION:
                yield segments
                segments, size = [], 0
    if segments:
        yield segments


def _segments(owner: int, text: str, most: int, breaks: re.Pattern[str]) -> Iterator[_Segment]:
    """Cut at the last of the `breaks` in reach, where the tokenizer starts afresh anyway."""
    start = 0
    while start < len(text):
        end = start + most
        if end < len(text) and (found := breaks.match(text, start, end)):
            end = found.end()
        yield owner, start, text[start:end]
        start = end
