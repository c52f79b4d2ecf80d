"""Finds texts that are mostly part of another: its phrases, quotes of it, or edited copies.

A text is the set of its shingles, here every eight bytes in a row (Broder 1997). It is compared
with one other only, the longest that has the rarest of its shared shingles, so the work is linear
but for sorting. No tokenizer plays a part, so all models get the same answer.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from trainer.data import hashes, scratch
from trainer.data.ragged import portions
from trainer.data.split import Split

CONTAINED = 0.7  # of a text's shingles are in the other
_WIDTH = 8
_MOST_SHINGLES, _SHINGLES_A_ROW = 4_000_000, 8  # Past the larger, a sample of them is compared.
_BOILERPLATE = 100, 0.01  # A shingle in more texts than both this number and this share is ignored.
_AT_ONCE = 250_000  # bytes or shingles


def containers(split: Split) -> np.ndarray:
    """[rows] a row whose text holds most of each row's; the row itself if none is found."""
    rows, texts = _longest_first(split)
    return rows[_containers(_shingles(split, rows), len(rows))][texts]


def _longest_first(split: Split) -> tuple[np.ndarray, np.ndarray]:
    """A row for each distinct text, and the place of each row's text among those."""
    firsts, texts = hashes.numbered(split.folded_hashes)
    order = np.argsort(-split.counts("text").astype(np.int32)[firsts], kind="stable")
    places = np.empty(len(order), np.int32)
    places[order] = np.arange(len(order), dtype=np.int32)
    return firsts[order], places[texts]


def _containers(held: np.ndarray, count: int) -> np.ndarray:
    """As `containers`, from the `_shingles` of texts that are numbered from the longest."""
    (sizes, shared), one = np.zeros((2, count), np.int32), np.int32(1)
    best = np.arange(count) + (count + 1) * count  # a shingle's holders * count + the longest one
    for texts, longest, holders, _ in _telling(held, count):
        longer = longest != texts
        np.minimum.at(best, texts[longer], holders[longer] * count + longest[longer])
        np.add.at(sizes, texts, one)
    matches = np.remainder(best, count, out=best)
    for texts, _, _, keys in _telling(held, count):
        wanted = keys - texts + matches[texts]
        np.add.at(shared, texts[hashes.among(wanted, keys)], one)
    alone = (shared < 2) | (shared < CONTAINED * sizes)
    matches[alone] = np.flatnonzero(alone)
    return matches


def _telling(held: np.ndarray, count: int) -> Iterator[tuple[np.ndarray, ...]]:
    """For those of `held` that are not boilerplate, a part at a time: the text, the shingle's
    longest holder, its number of holders, and the entry itself.
    """
    for keys in np.split(held, held.searchsorted(held[::_AT_ONCE] // count * count)[1:]):
        keys = keys[np.diff(keys, prepend=-1) > 0]
        shingles, texts = np.divmod(keys, count)
        firsts = np.flatnonzero(np.diff(shingles, prepend=-1))
        numbers = np.diff(firsts, append=len(keys))
        longest, holders = texts[firsts].repeat(numbers), numbers.repeat(numbers)
        rare = holders <= max(_BOILERPLATE[0], _BOILERPLATE[1] * count)
        yield texts[rare], longest[rare], holders[rare], keys[rare]


def _shingles(split: Split, rows: np.ndarray) -> np.ndarray:
    """Sorted: a shingle's hash times the number of `rows`, plus the place of a row that holds it.

    Of a large split it has a sample, in which all texts keep the same shingles. The texts are
    read in their stored order, and the result is kept on the disk.
    """
    numbers = rows.argsort().astype(np.int32)
    most = max(_MOST_SHINGLES, _SHINGLES_A_ROW * len(rows))
    sizes = split.counts("text").astype(np.int32)[rows[numbers]]
    highest, found = (2**64 - 1) // int(sizes.sum() // most + 1), scratch.Growing(np.zeros(0, int))
    for part in (numbers[each] for each in portions(sizes, _AT_ONCE)):
        texts = [hashes.fold(text).encode() for text in split.whole_texts(rows[part])]
        data, ends = b"".join(texts) + bytes(_WIDTH), np.cumsum(list(map(len, texts)))
        mixed = hashes.mixed(np.ndarray(ends[-1], "<u8", data, strides=(1,)))
        places = np.flatnonzero(mixed <= highest)
        owners = ends.searchsorted(places, "right")
        keys = (mixed[places] % (2**62 // len(rows))).astype(np.int64) * len(rows) + part[owners]
        found.append(keys[places + _WIDTH <= ends[owners]])
    held = found.finish()
    held.sort()
    return held
