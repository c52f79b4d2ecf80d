"""Split dev rows off the training rows, without leaking texts or groups between the two."""

from __future__ import annotations

import math

import numpy as np

from trainer.data import hashes, overlaps, scratch
from trainer.data.split import Split

_UNDECIDED, _TRAIN, _DEV = 0, 1, 2
_RARE = 1000  # `--dev-split exact` leaves a label in more units than this to chance.
_OVERSHOOT = 1.25  # Dev may grow by so much beyond its share, since units are not cut.
_TEMPLATE = 4, 0.25  # A template has more of a label's rows than this number and this share.

Holders = tuple[np.ndarray, np.ndarray]  # the units that hold a label, and their positives


def dev_rows(split: Split, fraction: float, seed: int, exact: bool) -> np.ndarray:
    """[rows] True for dev. All False where there is too little to split.

    A unit goes to one side whole: a group, with every group that shares a text with it. Where
    shared texts chain nearly all groups together, only the groups are kept whole, and the audit
    reports the leak. `exact` gives the rows that stored runs with `--dev-split exact` began with.
    """
    wanted = round(fraction * len(split))
    if not wanted:
        return np.zeros(len(split), bool)
    dev = _choose(split, units_of(split, wanted, exact), wanted, seed, exact)
    if dev.sum() * 2 < wanted and split.groups.max() < len(split) - 1:
        by_group = _choose(split, split.groups, wanted, seed, exact)
        return by_group if by_group.sum() > dev.sum() else dev
    return dev


def units_of(split: Split, largest: float, exact: bool) -> np.ndarray:
    """[rows] a number that is equal for rows which a group, a text or an overlap links.

    Overlaps that link more than `largest` rows, or much of a label, come from a template. New
    texts will follow it too, so both sides get their share of those.
    """
    units = joined(split.groups, hashes.numbered(split.folded_hashes)[1])
    if exact:
        return units
    linked = _connected(units, units[overlaps.containers(split)])
    is_template = np.bincount(linked) > largest
    for holders, positives in label_holders(split, linked, exact):
        is_template[holders] |= positives > max(_TEMPLATE[0], _TEMPLATE[1] * positives.sum())
    return hashes.numbered(np.where(is_template[linked], len(split) + units, linked))[1]


def joined(groups: np.ndarray, texts: np.ndarray) -> np.ndarray:
    """[rows] the connected components of rows that share a group or a text, numbered from 0."""
    some_group = np.empty(texts.max() + 1, groups.dtype)
    some_group[texts] = groups
    return _connected(groups, some_group[texts])


def _connected(groups: np.ndarray, others: np.ndarray) -> np.ndarray:
    """As `joined`, where each row links its group to another."""
    linked, root = groups != others, np.arange(groups.max() + 1, dtype=np.int32)
    ends = np.stack([groups[linked], others[linked]])
    while not np.array_equal(*(ends := root[ends])):
        np.minimum.at(root, ends.max(axis=0), ends.min(axis=0))
        while not np.array_equal(above := root[root], root):
            root = above
    is_root = root == np.arange(len(root), dtype=np.int32)
    return (is_root.cumsum(dtype=np.int32) - 1)[root][groups]


def _choose(split: Split, units: np.ndarray, wanted: int, seed: int, exact: bool) -> np.ndarray:
    units = shuffled(units, split.folded_hashes, seed)
    sizes = np.bincount(units)
    # With a handful of large groups, a dev split that is too large is better than none.
    room = int(max(wanted * _OVERSHOOT, min(np.median(sizes), len(split) / 2)))
    side = np.where(sizes > room, _TRAIN, _UNDECIDED).astype(np.int8)
    undecided_rows = sizes[side == _UNDECIDED].sum()
    for holders, positives in label_holders(split, units, exact):
        share = max(1, round(positives.sum() * wanted / len(split)))
        undecided_rows -= sizes[holders[side[holders] == _UNDECIDED]].sum()
        # Rare labels round their shares up. They may not use the room that the others need.
        reserved = 0 if exact else math.ceil(undecided_rows * wanted / len(split))
        room -= _spread(holders, positives, share, side, sizes, room - reserved)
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
    """Renumber units in an order drawn from their texts and the seed.

    So the order of the rows plays no part, nor does NumPy's choice of generator.
    """
    keys = np.full(units.max() + 1, hashes.exact(str(seed)), np.uint64)
    np.add.at(keys, units, text_hashes)
    numbers = np.empty(len(keys), np.int32)
    for part in np.array_split(keys, 16):
        part[:] = hashes.mixed(part)
    numbers[keys.argsort(kind="stable")] = np.arange(len(keys), dtype=np.int32)
    return numbers[units]


def label_holders(split: Split, units: np.ndarray, exact: bool) -> list[Holders]:
    """For each label, the rarest first. Having no label counts as one more."""
    bare, pairs = np.ones(len(split), bool), scratch.Growing(np.zeros(0, np.int64))
    for rows in split.portions():
        places, labels = split.positives(rows)
        pairs.append(labels * np.int64(len(split)) + units[rows[places]])
        bare[rows[places]] = False
    (ordered := pairs.finish()).sort()
    by_label = np.split(ordered, np.cumsum(split.label_counts)[:-1])
    by_label += [] if exact else [np.sort(units[bare])]
    found = (_runs((holding % len(split)).astype(np.int32)) for holding in by_label)
    most = _RARE if exact else len(split)
    return sorted((its for its in found if 0 < len(its[0]) <= most), key=lambda its: len(its[0]))


def _runs(ordered: np.ndarray) -> Holders:
    firsts = np.flatnonzero(hashes.changes(ordered)).astype(np.int32)
    return ordered[firsts], np.diff(firsts, append=np.int32(len(ordered)))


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
