"""Tokenises each word once, where a text's ids are just those of its words in turn."""

from __future__ import annotations

from array import array
from collections.abc import Sequence

import tokenizers

_MOST_WORDS = 200_000  # about 35 MB
_LONGEST = 30  # characters of a word that is kept
_SPACED = 12  # A text with more characters to a space than this has few words that recur.


class WordCache(dict[str, bytes]):
    """Ids are int32, as bytes. Looking a word up is about ten times as quick as tokenising it."""

    def __init__(self, backend: tokenizers.Tokenizer, splits_at_spaces: bool) -> None:
        self._backend, self._spaced = backend, _SPACED * splits_at_spaces

    def __missing__(self, word: str) -> bytes:
        ids = array("i", self._backend.encode(word, add_special_tokens=False).ids).tobytes()
        if len(self) < _MOST_WORDS and len(word) <= _LONGEST:
            self[word] = ids
        return ids

    def encode(self, texts: Sequence[str]) -> list[bytes]:
        """Each text's ids, without special tokens."""
        by_word = [len(text) < self._spaced * text.count(" ") for text in texts]
        whole = [text for text, split in zip(texts, by_word, strict=True) if not split]
        others = iter(self._backend.encode_batch_fast(whole, add_special_tokens=False))
        return [
            b"".join(map(self.__getitem__, text.split(" ")))
            if split
            else array("i", next(others).ids).tobytes()
            for text, split in zip(texts, by_word, strict=True)
        ]
