"""Finds texts that are mostly part of another: its phrases, quotes of it, or edited copies.

A text is the set of its shingles, here every eight bytes in a row (Broder 1997). It is compared
with one other text only, which its shingles elect, so the work is linear but for sorting. No
tokenizer plays a part, so all models get the same answer.
"""

from __future__ import annotations

import numpy as np

from trainer.data import hashes
from trainer.data.split import Split

CONTAINED = 0.7  # of a text's shingles are in the other
_WIDTH = 8
_MOST_SHINGLES, _SHINGLES_A_ROW = 4_000_000, 8  # Past the larger, a sample of them is compared.
_BOILERPLATE = 100, 0.01  # A shingle in more texts than both this number and this share is ignored.
_ROWS_AT_ONCE = 4096


def containers(split: Split) -> np.ndarray:
    """[rows] a row whose text holds most of each row's; the row itself if none is found."""
    _, firsts, distinct = np.unique(split.folded_hashes, return_index=True, return_inverse=True)
    texts, shingles = _shingles(split, firsts)
    by_size = np.argsort(-np.bincount(texts, minlength=len(firsts)), kind="stable")
    found = by_size[_containers(np.argsort(by_size)[texts], shingles, len(firsts))]
    return firsts[found[np.argsort(by_size)]][distinct]


def _containers(texts: np.ndarray, shingles: np.ndarray, count: int) -> np.ndarray:
    """As `containers`, for texts that are numbered from the longest."""
    shingles = np.unique(shingles, return_inverse=True)[1]
    held = np.sort(shingles * count + texts)
    held = held[np.diff(held, prepend=-1) > 0]
    shingles, texts = np.divmod(held, count)
    holders = np.bincount(shingles)
    longest, holders = texts[holders.cumsum() - holders][shingles], holders[shingles]
    telling = holders <= max(_BOILERPLATE[0], _BOILERPLATE[1] * count)

    # Each shingle votes for its longest holder, and a rare one has more say.
    voting = telling & (longest != texts)
    ballots, places = np.unique(texts[voting] * count + longest[voting], return_inverse=True)
    ballots = ballots[np.argsort(-np.bincount(places, 1 / holders[voting]), kind="stable")]
    voters, winners = np.unique(ballots // count, return_index=True)
    elected = np.arange(count)
    elected[voters] = ballots[winners] % count

    shingles, texts = shingles[telling], texts[telling]
    wanted = shingles * count + elected[texts]
    shared = np.bincount(texts, held.take(held.searchsorted(wanted), mode="clip") == wanted, count)
    enough = shared >= np.maximum(CONTAINED * np.bincount(texts, minlength=count), 2)
    return np.where(enough, elected, np.arange(count))


def _shingles(split: Split, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The place in `rows` and the hash of each sampled shingle. All texts sample the same ones."""
    most = max(_MOST_SHINGLES, _SHINGLES_A_ROW * len(rows))
    one_in = np.uint64(split.text_sizes[rows].sum() // most + 1)
    owners, found = [], []
    for first in range(0, len(rows), _ROWS_AT_ONCE):
        texts = [hashes.fold(t).encode() for t in split.whole_texts(rows[first:][:_ROWS_AT_ONCE])]
        data, sizes = b"".join(texts) + bytes(_WIDTH), np.array(list(map(len, texts)))
        mixed = hashes.mixed(np.ndarray(sizes.sum(), "<u8", data, strides=(1,)))
        places = np.flatnonzero(mixed <= ~np.uint64(0) // one_in)
        ends = sizes.cumsum()
        owner = ends.searchsorted(places, "right")
        inside = places + _WIDTH <= ends[owner]
        owners.append(first + owner[inside])
        found.append(mixed[places[inside]])
    return np.concatenate(owners), np.concatenate(found)
