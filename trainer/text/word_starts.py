"""Where words begin among token ids, for whole-word masking.

WordPiece marks the tokens that continue a word. Byte-level BPE and SentencePiece mark only spaces,
so BERT's rule is added: each punctuation mark and each Chinese character also stands alone.
"""

from __future__ import annotations

import re
import unicodedata

import numpy as np

from trainer.text.vocabulary import BYTE_SPACE, Vocabulary

_BYTE_TOKEN = re.compile(r"<0x[0-9A-F]{2}>")
_CHARACTER = re.compile(rb"[^\x80-\xbf][\x80-\xbf]*")  # in UTF-8; the last may lack its end
# Byte-level BPE writes visible Latin-1 bytes as themselves, and the others from U+0100 on.
_HIDDEN = [byte for byte in range(256) if byte == 32 or not chr(byte).isprintable()]
_TO_LATIN_1 = dict(enumerate(_HIDDEN, 256))


class WordStarts:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary, model = vocabulary, vocabulary.backend.model
        prefix = getattr(model, "continuing_subword_prefix", None)
        suffix = getattr(model, "end_of_word_suffix", None)
        self._added = {t.content for t in vocabulary.backend.get_added_tokens_decoder().values()}
        if prefix:
            edges = [(not piece.startswith(prefix), False, False) for piece in vocabulary.pieces]
        elif suffix:
            edges = [
                (piece in self._added, piece in self._added or piece.endswith(suffix), False)
                for piece in vocabulary.pieces
            ]
        else:
            edges = list(map(self._edges, vocabulary.pieces))
        # For each piece: whether it begins a word, ends one, or begins inside a character.
        self._opens, self._closes, self._inside = np.array(edges, bool).T

    def __call__(self, ids: np.ndarray) -> np.ndarray:
        """[tokens] the place of the first token of each token's word."""
        begins = self._opens[ids]
        if self._closes.any():
            closes, inside = self._closes[ids], self._inside[ids]
            closes |= closes[_latest(~inside)] & inside
            begins |= np.roll(closes, 1) & ~inside
        return _latest(begins)

    def _edges(self, piece: str) -> tuple[bool, bool, bool]:
        space = self._vocabulary.space_mark
        if space is None or piece in self._added:
            return True, True, False
        if space == BYTE_SPACE:
            data = piece.translate(_TO_LATIN_1).encode("latin-1", "replace")
        elif _BYTE_TOKEN.fullmatch(piece):
            data = bytes.fromhex(piece[3:5])
        else:
            data = piece.replace(space, " ").encode()
        characters = _CHARACTER.findall(data)
        if not characters:
            return False, False, True
        inside = not data.startswith(characters[0])
        opens = not inside and _stands_alone(characters[0])
        return opens, characters[-1] != b" " and _stands_alone(characters[-1]), inside


def _latest(marked: np.ndarray) -> np.ndarray:
    """For each place, the last marked one up to it, or 0. A running maximum is far slower."""
    return np.append(0, np.flatnonzero(marked))[np.cumsum(marked)]


def _stands_alone(data: bytes) -> bool:
    """A character that lacks its end is judged by another that begins with the same bytes."""
    endings = ((data + filler * 3).decode(errors="ignore") for filler in (b"\xa0", b"\x80"))
    character = next(filter(None, endings), " ")[0]
    is_chinese = unicodedata.name(character, "").startswith("CJK")
    return is_chinese or unicodedata.category(character)[0] not in "LMN"
