"""Hashes by which a text is known again. Models store them, so they must never change."""

from __future__ import annotations

import unicodedata
from hashlib import blake2b

import numpy as np


def exact(text: str, pair: str | None = None) -> int:
    """The 8-byte BLAKE2b hash of the UTF-8, read little-endian. U+0000 joins a pair."""
    data = (text if pair is None else f"{text}\0{pair}").encode()
    return int.from_bytes(blake2b(data, digest_size=8).digest(), "little")


def folded(text: str, pair: str | None = None) -> int:
    return exact(fold(text), None if pair is None else fold(pair))


def fold(text: str) -> str:
    """The text without its differences of width, case and white space."""
    return "".join(unicodedata.normalize("NFKC", text).casefold().split())


def mixed(keys: np.ndarray) -> np.ndarray:
    """A hash of each uint64, by SplitMix64's mixer."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        keys = (keys ^ keys >> np.uint64(shift)) * np.uint64(factor)
    return keys


def numbered(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The index and the inverse that `np.unique` gives, in half of its memory."""
    order = keys.argsort(kind="stable").astype(np.int32)
    is_first, numbers = changes(keys[order]), np.empty(len(keys), np.int32)
    numbers[order] = is_first.cumsum(dtype=np.int32) - 1
    return order[is_first], numbers


def distinct(keys: np.ndarray) -> np.ndarray:
    """`np.unique` by sorting, which for millions of hashes is many times quicker."""
    ordered = np.sort(keys)
    return ordered[changes(ordered)]


def among(keys: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    """`np.isin`, for hashes that are already sorted."""
    return ordered.take(np.searchsorted(ordered, keys), mode="clip") == keys


def changes(ordered: np.ndarray) -> np.ndarray:
    """Whether each differs from the one before it."""
    return np.append(True, ordered[1:] != ordered[:-1])[: len(ordered)]
