"""Hashes by which a text is known again. Models store them, so they must never change."""

from __future__ import annotations

import unicodedata
from hashlib import blake2b


def exact(text: str, pair: str | None = None) -> int:
    """The 8-byte BLAKE2b hash of the UTF-8, read little-endian. U+0000 joins a pair."""
    data = (text if pair is None else f"{text}\0{pair}").encode()
    return int.from_bytes(blake2b(data, digest_size=8).digest(), "little")


def folded(text: str, pair: str | None = None) -> int:
    return exact(fold(text), None if pair is None else fold(pair))


def fold(text: str) -> str:
    """The text without its differences of width, case and white space."""
    return "".join(unicodedata.normalize("NFKC", text).casefold().split())
