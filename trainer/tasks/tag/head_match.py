"""Matches a tagger's head with an earlier one: columns, tags and feature values, all by name."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from trainer.tasks.head_match import NEW, HeadMatch, Origin, match_labels
from trainer.tasks.tag.tagging import Tagging


def match(
    ours: Tagging, theirs: Tagging, outputs: Mapping[str, str], listed_by_user: bool
) -> HeadMatch | None:
    """`outputs` has the earlier name of each weight of the output layer."""
    if ours.roles != theirs.roles or _feature_names(ours) != _feature_names(theirs):
        return None
    tags, remarks = _tag_places(ours, theirs, listed_by_user)
    if (tags == NEW).all():
        return None
    before, after, width = tags[:, :, None], tags[:, None, :], _most_tags(theirs)
    pairs = np.where((before != NEW) & (after != NEW), before * width + after % width, NEW)
    places = {
        "tagger.transitions.bias": pairs,
        "tagger.starts.bias": tags,
        "tagger.ends.bias": tags,
    }
    for at, (own, other) in enumerate(zip(ours.features, theirs.features, strict=True)):
        rows = places[f"tagger.feature.{at}.weight"] = np.array(
            [other.places.get(value, NEW) for value in own.values]
        )
        if own.values != other.values:
            remarks.append(f"It knows {(rows != NEW).sum():,} of the values of {own.name!r}.")
    origins = {name: Origin(name, found) for name, found in places.items()}
    origins |= {name: Origin(earlier, tags.ravel()) for name, earlier in outputs.items()}
    return HeadMatch(origins, tuple(remarks))


def _tag_places(
    ours: Tagging, theirs: Tagging, listed_by_user: bool
) -> tuple[np.ndarray, list[str]]:
    """[columns, the most tags of any] each tag's place among the earlier outputs; and remarks."""
    places, remarks = np.full((len(ours.columns), _most_tags(ours)), NEW), []
    left = {column.name: at for at, column in enumerate(theirs.columns)}
    if len(ours.columns) == len(theirs.columns) == 1:  # A lone column may go by any name.
        left = {ours.columns[0].name: 0}
    for row, column in zip(places, ours.columns, strict=True):
        if (at := left.pop(column.name, None)) is None:
            remarks.append(f"The column {column.name!r} is new.")
            continue
        found, said = match_labels(column.values, theirs.columns[at].values, listed_by_user)
        row[: len(found)] = np.where(found == NEW, NEW, at * _most_tags(theirs) + found)
        remarks += said
    return places, remarks + [f"The column {name!r} is dropped." for name in left]


def _most_tags(tagging: Tagging) -> int:
    return max(len(column.values) for column in tagging.columns)


def _feature_names(tagging: Tagging) -> list[str]:
    return [column.name for column in tagging.features]
