"""Split dev rows off the training rows, without leaking texts or groups between the two."""

from __future__ import annotations

import numpy as np

from trainer.data import hashes
from trainer.data.split import Split

_UNDECIDED, _TRAIN, _DEV = 0, 1, 2
_RARE = 1000  # A label in more units than this is spread well enough by chance.
_OVERSHOOT = 1.25  # Dev may grow by so much beyond its share, since units are not cut.


def dev_rows(split: Split, fraction: float, seed: int) -> np.ndarray:
    """[rows] True for dev. All False where there is too little to split.

    A unit goes to one side whole: a group, with every group that shares a text with it. Where
    shared texts chain nearly all groups together, only the groups are kept whole, and the audit
    reports the leak.
    """
    wanted = round(fraction * len(split))
    if not wanted:
        return np.zeros(len(split), bool)
    units = units_of(split)
    dev = _choose(split, units, wanted, seed)
    if dev.sum() * 2 < wanted and split.groups.max() < len(split) - 1:
        by_group = _choose(split, split.groups, wanted, seed)
        return by_group if by_group.sum() > dev.sum() else dev
    return dev


def units_of(split: Split) -> np.ndarray:
    """[rows] a number that is equal for rows which a group or a text links."""
    return joined(split.groups, np.unique(split.folded_hashes, return_inverse=True)[1])


def joined(groups: np.ndarray, texts: np.ndarray) -> np.ndarray:
    """[rows] the connected components of rows that share a group or a text, numbered from 0."""
    some_group = np.empty(texts.max() + 1, np.int64)
    some_group[texts] = groups
    linked = some_group[texts] != groups
    ends = np.stack([groups[linked], some_group[texts[linked]]])
    root = np.arange(groups.max() + 1)
    while (ends := root[ends])[0].tobytes() != ends[1].tobytes():
        np.minimum.at(root, ends.max(axis=0), ends.min(axis=0))
        while not np.array_equal(above := root[root], root):
            root = above
    return (np.cumsum(root == np.arange(len(root))) - 1)[root[groups]]


def _choose(split: Split, units: np.ndarray, wanted: int, seed: int) -> np.ndarray:
    units = shuffled(units, split.folded_hashes, seed)
    sizes = np.bincount(units)
    # With a handful of large groups, a dev split that is too large is better than none.
    room = int(max(wanted * _OVERSHOOT, min(np.median(sizes), len(split) / 2)))
    side = np.where(sizes > room, _TRAIN, _UNDECIDED).astype(np.int8)
    for holders, positives in rare_labels(split, units):
        share = max(1, round(positives.sum() * wanted / len(split)))
        room -= _spread(holders, positives, share, side, sizes, room)
    missing = wanted - sizes[side == _DEV].sum()
    undecided = np.flatnonzero(side == _UNDECIDED)
    while len(
        undecided := undecided[sizes[undecided] < 2 * missing]
    ):  # Those that bring dev closer to its size.
        count = max(1, np.searchsorted(np.cumsum(sizes[undecided]), missing, "right"))
        side[undecided[:count]] = _DEV
        missing -= sizes[undecided[:count]].sum()
        undecided = undecided[count:]
    if not (side == _DEV).any():
        side[np.flatnonzero(side == _UNDECIDED)[:1]] = _DEV
    return (side == _DEV)[units] & (side != _DEV).any()


def shuffled(units: np.ndarray, text_hashes: np.ndarray, seed: int) -> np.ndarray:
    """Renumber units in an order drawn from their texts and the seed, by SplitMix64's mixer.

    So the order of the rows plays no part, nor does NumPy's choice of generator.
    """
    keys = np.full(units.max() + 1, hashes.exact(str(seed)), np.uint64)
    np.add.at(keys, units, text_hashes)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        keys ^= keys >> np.uint64(shift)
        keys *= np.uint64(factor)
    numbers = np.empty(len(keys), np.int64)
    numbers[np.argsort(keys, kind="stable")] = np.arange(len(keys))
    return numbers[units]


def rare_labels(split: Split, units: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each rare label, the rarest first: the units that hold it, and their positives."""
    pairs, filled = np.empty(split.label_counts.sum(), np.int64), 0  # label * rows + unit
    for rows in split.portions():
        places, labels = split.positives(rows)
        pairs[filled : filled + len(places)] = labels * np.int64(len(split)) + units[rows[places]]
        filled += len(places)
    pairs.sort()
    by_label = np.split(pairs, np.cumsum(split.label_counts)[:-1])
    found = (np.unique(holding % len(split), return_counts=True) for holding in by_label)
    rare = [(holders, counts) for holders, counts in found if 0 < len(holders) <= _RARE]
    return sorted(rare, key=lambda label: len(label[0]))


def _spread(
    holders: np.ndarray,
    positives: np.ndarray,
    share: int,
    side: np.ndarray,
    sizes: np.ndarray,
    room: int,
) -> int:
    """Decide all units that hold one label, and return the rows that this adds to dev."""
    held = positives[side[holders] == _DEV].sum()
    undecided = np.flatnonzero(side[holders] == _UNDECIDED)
    if len(undecided) and not (side[holders] == _TRAIN).any():
        undecided = np.delete(
            undecided, len(undecided) - 1 - positives[undecided][::-1].argmax()
        )  # Train comes first.
    added = 0
    for at in undecided:
        if held >= share:
            break
        closer = not held or positives[at] < 2 * (share - held)
        if closer and added + sizes[holders[at]] <= room:
            side[holders[at]] = _DEV
            held += positives[at]
            added += sizes[holders[at]]
    side[holders[side[holders] == _UNDECIDED]] = _TRAIN
    return added
