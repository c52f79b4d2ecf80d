"""How a run takes over the head of the model that it starts from, label by label."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from trainer.data.labels import listed
from trainer.tasks.published import unnamed

NEW = -1  # the place of an entry that the earlier model lacks
_MOST_NAMED = 6


class Origin(NamedTuple):
    """Where a weight's values are in the earlier model."""

    name: str
    # Shaped like the weight's first axes: each entry's place in the same axes, flattened, of the
    # earlier weight. None takes it whole.
    places: np.ndarray | None = None


@dataclass(frozen=True)
class HeadMatch:
    origins: Mapping[str, Origin] = field(default_factory=dict)  # Others are taken whole, by name.
    remarks: tuple[str, ...] = ()  # a sentence for each way in which the two heads differ


class LabelMatch(NamedTuple):
    places: np.ndarray  # of each of our labels among theirs, or NEW
    remarks: tuple[str, ...]


def match_labels(ours: Sequence[str], theirs: Sequence[str], listed_by_user: bool) -> LabelMatch:
    """By name, in any case; where no name is shared, by number if one side has only numbers."""
    places, remarks = _by_name(ours, theirs), []
    if not _any(places) and _any(places := _by_number(ours, theirs, listed_by_user)):
        first = next(at for at, place in enumerate(places) if place != NEW)
        remarks.append(f"Labels go by number: {ours[first]!r} is its {theirs[places[first]]!r}.")
    kept = set(places)
    for what, names in (
        ("New", [name for name, place in zip(ours, places, strict=True) if place == NEW]),
        ("Dropped", [name for place, name in enumerate(theirs) if place not in kept]),
    ):
        if names:
            remarks.append(f"{what} labels: {listed(names, _MOST_NAMED)}.")
    return LabelMatch(np.array(places), tuple(remarks))


def with_earlier_labels(ours: Sequence[str], theirs: Sequence[str]) -> tuple[str, ...]:
    """A model's labels, spelled as the data does, and then the new ones; if they share any."""
    if not (ours and theirs):
        return tuple(ours)
    by_name = _any(_by_name(ours, theirs))
    places = match_labels(ours, theirs, listed_by_user=False).places.tolist()
    if not _any(places):
        return tuple(ours)
    spelled = dict(zip(places, ours, strict=True))
    kept = (spelled.get(at, name if by_name else str(at)) for at, name in enumerate(theirs))
    return tuple(dict.fromkeys([*kept, *ours]))


def _any(places: list[int]) -> bool:
    return max(places) != NEW


def _by_name(ours: Sequence[str], theirs: Sequence[str]) -> list[int]:
    exact = {name: place for place, name in enumerate(theirs)}
    spellings = Counter(map(str.casefold, theirs))
    folded = {n.casefold(): place for n, place in exact.items() if spellings[n.casefold()] == 1}
    return [exact.get(name, folded.get(name.casefold(), NEW)) for name in ours]


def _by_number(ours: Sequence[str], theirs: Sequence[str], listed_by_user: bool) -> list[int]:
    every, nameless = list(range(len(theirs))), unnamed(tuple(theirs))
    if all(map(str.isdecimal, ours)):
        numbers = [int(name) for name in ours]
        from_zero = 0 in numbers or max(numbers) < len(theirs)  # 1 to 5 are not LABEL_0 to LABEL_4
        if sorted(numbers) == every or (nameless and from_zero):
            return [number if number < len(theirs) else NEW for number in numbers]
    if nameless and listed_by_user and len(ours) == len(theirs):
        return every
    return [NEW] * len(ours)
