"""Folds for cross-validation. Like a held-out dev split, they keep groups and like texts whole."""

from __future__ import annotations

import numpy as np

from trainer.data import holdout
from trainer.data.split import Split

_OVERSHOOT = 1.1  # To spread a rare label, a fold may grow by so much beyond its share.
_LARGE = 0.25  # of a fold


def assign(split: Split, count: int, seed: int, exact: bool) -> np.ndarray:
    """[rows] each row's fold, from 0. With too few groups or texts, some folds stay empty.

    Where shared texts chain so many groups together that a fold would be under half its share,
    only the groups are kept whole, and the audit reports the leak.
    """
    folds = _deal(split, holdout.units_of(split, len(split) / count, exact), count, seed, exact)
    smallest = np.bincount(folds, minlength=count).min()
    if 2 * smallest * count < len(split) and split.groups.max() < len(split) - 1:
        by_group = _deal(split, split.groups, count, seed, exact)
        if np.bincount(by_group, minlength=count).min() > 2 * smallest:
            return by_group
    return folds


def _deal(split: Split, units: np.ndarray, count: int, seed: int, exact: bool) -> np.ndarray:
    """Deal out the large units, then those of each label, and then the others."""
    units = holdout.shuffled(units, split.folded_hashes, seed)
    sizes, share = np.bincount(units), len(split) / count
    fold_of, rows = np.full(len(sizes), -1), [0] * count

    def place(unit: int, fold: int) -> None:
        fold_of[unit] = fold
        rows[fold] += int(sizes[unit])

    def even_out(chosen: np.ndarray) -> None:
        for unit in chosen[np.argsort(-sizes[chosen], kind="stable")]:
            place(unit, rows.index(min(rows)))

    even_out(np.flatnonzero(sizes > max(1, _LARGE * share)))
    for holders, positives in holdout.label_holders(split, units, exact):
        placed = fold_of[holders] >= 0
        held = np.bincount(fold_of[holders[placed]], positives[placed], count).tolist()
        for unit, more in zip(holders[~placed], positives[~placed], strict=True):
            room = _OVERSHOOT * share - int(sizes[unit])
            fold = min((rows[at] > room, held[at], rows[at], at) for at in range(count))[-1]
            place(unit, fold)
            held[fold] += more
    even_out(np.flatnonzero(fold_of < 0))
    return fold_of[units]
