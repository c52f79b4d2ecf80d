"""BERT's WordPiece, with the ids that transformers gives, then truncation or windows."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import tokenizers

from trainer.data.rows import Row
from trainer.errors import UsageError
from trainer.text.tokens import Tokens, spans, starts
from trainer.text.vocabulary import Vocabulary

MOST_WINDOWS = 128  # A row's windows must fit in memory together; the rest is cut and counted.
_SPECIAL = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")
_SURROGATE = re.compile("[\ud800-\udfff]")
# The library needs hundreds of bytes for each character, so it gets text in measured portions.
_SEGMENT = 10_000
_PORTION = 200_000
_LAST_BREAK = re.compile(r".*[ \t\n,。，、！？]", re.DOTALL)


@dataclass(frozen=True)
class Measured:
    tokens: Tokens
    full_lengths: np.ndarray  # [rows] tokens as one sequence, had nothing been cut
    truncated: np.ndarray  # [rows] whether some of the text is in no window


class Tokenizer:
    """Thread-safe. `encode` uses all cores."""

    def __init__(
        self, vocabulary: Vocabulary, max_length: int, window_overlap: int | None = None
    ) -> None:
        if window_overlap is not None and window_overlap >= max_length - 2:
            raise UsageError(
                f"--window-overlap {window_overlap} leaves no room for new text in a window of "
                f"--max-length {max_length}. Try {max_length // 4}."
            )
        self.max_length, self.window_overlap = max_length, window_overlap
        ids = {piece: index for index, piece in enumerate(vocabulary.pieces)}
        self._cls, self._sep = ids["[CLS]"], ids["[SEP]"]
        self._words = tokenizers.Tokenizer(tokenizers.models.WordPiece(ids, unk_token="[UNK]"))
        self._words.normalizer = tokenizers.normalizers.BertNormalizer(
            handle_chinese_chars=vocabulary.split_chinese,
            strip_accents=vocabulary.strip_accents,
            lowercase=vocabulary.lowercase,
        )
        self._words.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
        self._words.add_special_tokens([piece for piece in _SPECIAL if piece in ids])

    def encode(self, texts: Sequence[str], pairs: Sequence[str | None] | None = None) -> Tokens:
        return self.measure(texts, pairs).tokens

    def encode_rows(self, rows: Sequence[Row]) -> Tokens:
        return self.encode([row.text for row in rows], [row.pair for row in rows])

    def measure(self, texts: Sequence[str], pairs: Sequence[str | None] | None = None) -> Measured:
        """`encode`, and how much of each row was too long."""
        pairs = [None] * len(texts) if pairs is None else pairs
        paired = np.array([pair is not None for pair in pairs], bool)
        ids, counts = self.pieces([*texts, *(pair for pair in pairs if pair is not None)])
        # Each array of shape [2, rows] has the first texts above the second ones.
        have, origin = np.zeros((2, 2, len(texts)), np.int64)
        have[0], have[1, paired] = np.split(counts, [len(texts)])
        origin[0], origin[1, paired] = np.split(starts(counts), [len(texts)])
        kept = _shares(have, self.max_length - 2 - paired)
        windows, stride = self._windows(have, kept)
        row = np.repeat(np.arange(len(texts)), windows)
        offset = stride[:, row] * (np.arange(len(row)) - starts(windows)[row])
        taken = np.minimum(kept[:, row], have[:, row] - offset)
        tokens = self._framed(ids, origin[:, row] + offset, taken, paired[row], windows)
        truncated = (kept + stride * (windows - 1) < have).any(axis=0)
        return Measured(tokens, have.sum(axis=0) + 2 + paired, truncated)

    def pieces(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """The ids of whole texts, end to end and without [CLS] or [SEP]; and each text's count."""
        ids, counts = [np.zeros(0, np.int32)], np.zeros(len(texts), np.int64)
        for owners, segments in _portions(texts):
            try:
                encodings = self._words.encode_batch_fast(segments, add_special_tokens=False)
            except (TypeError, UnicodeError):
                segments = [_SURROGATE.sub("", segment) for segment in segments]
                encodings = self._words.encode_batch_fast(segments, add_special_tokens=False)
            lists = [encoding.ids for encoding in encodings]
            ids.append(np.fromiter(itertools.chain.from_iterable(lists), np.int32))
            np.add.at(counts, owners, list(map(len, lists)))
        return np.concatenate(ids), counts

    def _windows(self, have: np.ndarray, kept: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Windows for each row, and how far each text moves on. Of a pair, the longer moves."""
        if self.window_overlap is None:
            return np.ones(have.shape[1], np.int64), np.zeros_like(have)
        moves = np.stack([have[0] > have[1], have[0] <= have[1]]) & (kept > 0)
        overlap = np.where(self.window_overlap < kept, self.window_overlap, kept // 2)
        stride = (kept - overlap) * moves
        further = -((kept - have) // np.maximum(stride, 1)) * moves
        return np.minimum(1 + further.sum(axis=0), MOST_WINDOWS), stride

    def _framed(
        self,
        ids: np.ndarray,
        origin: np.ndarray,
        taken: np.ndarray,
        paired: np.ndarray,
        windows: np.ndarray,
    ) -> Tokens:
        """`[CLS] first [SEP]`, then `second [SEP]` for a pair."""
        lengths = taken.sum(axis=0) + 2 + paired
        first = starts(lengths)
        second = first + taken[0] + 2
        framed = np.full(lengths.sum(), self._sep, np.int32)
        framed[first] = self._cls
        framed[spans(first + 1, taken[0])] = ids[spans(origin[0], taken[0])]
        framed[spans(second, taken[1])] = ids[spans(origin[1], taken[1])]
        types = np.zeros(len(framed), np.int32)
        types[spans(second, taken[1] + paired)] = 1
        return Tokens(framed, types, lengths, windows)


def _shares(have: np.ndarray, room: np.ndarray) -> np.ndarray:
    """Tokens kept of each text: the longer is cut first, as by transformers' `longest_first`."""
    shorter = np.minimum(have.min(axis=0), room // 2)
    longer = np.minimum(have.max(axis=0), room - shorter)
    return np.where(have[0] > have[1], [longer, shorter], [shorter, longer])


def _portions(texts: Sequence[str]) -> Iterator[tuple[list[int], list[str]]]:
    """Segments of text, each with the number of the text that it is from."""
    owners: list[int] = []
    segments: list[str] = []
    size = 0
    for owner, text in enumerate(texts):
        for segment in (text,) if len(text) <= _SEGMENT else _segments(text):
            owners.append(owner)
            segments.append(segment)
            if (size := size + len(segment) + 10) > _PORTION:
                yield owners, segments
                owners, segments, size = [], [], 0
    if segments:
        yield owners, segments


def _segments(text: str) -> Iterator[str]:
    """Cut after a space or a punctuation mark, where WordPiece starts afresh anyway."""
    start = 0
    while start < len(text):
        end = start + _SEGMENT
        if end < len(text) and (found := _LAST_BREAK.match(text, start, end)):
            end = found.end()
        yield text[start:end]
        start = end
