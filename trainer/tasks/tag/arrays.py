"""Tagged sentences as arrays. A split's labels are the types of its spans, once for each span."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from trainer.data import hashes, labels
from trainer.data.ragged import Arrays, Ragged
from trainer.data.rows import Row
from trainer.data.split import Split
from trainer.data.token_cache import of_tokens
from trainer.errors import UsageError
from trainer.tasks.head_match import with_earlier_labels
from trainer.tasks.tag import schemes
from trainer.tasks.tag.tagging import Column, Sentence, Tagging
from trainer.tasks.tag.tokenizer import SentenceTokenizer

_FEW_LONG_WORDS = 0.001


def of_rows(rows: Sequence[Row], tokenizer: SentenceTokenizer) -> Arrays:
    sentences: list[Sentence] = [row.extra for row in rows]
    tags = [[*map(list, each.tags.values())] for each in sentences]
    found = of_tokens(tokenizer.measure_rows(rows), tokenizer.vocabulary)
    for kind, cells in {
        "tag": [each.tags for each in sentences],
        "feature": [each.features for each in sentences],
    }.items():
        found[f"{kind}_columns"] = Ragged.of_names([[*own] for own in cells])
        for at, column in enumerate(zip(*(own.values() for own in cells), strict=True)):
            found[f"{kind}{at}"] = Ragged.of_names(column)
    breaks = [each.paragraph_starts() for each in sentences]
    return found | {
        "signature": np.array([hashes.exact(repr(own)) for own in tags], np.uint64),
        "has_predicate": np.array([each.predicate is not None for each in sentences]),
        "long_words": np.array([sum(len(word) > 1 for word in each.words) for each in sentences]),
        "paragraph": Ragged.of(np.concatenate(breaks).astype(np.int32), [*map(len, breaks)]),
    }


def settled(train: Split, given: Sequence[str], earlier: Tagging | None) -> Tagging:
    """What a model of this data will read and predict. `given` holds the tags of `--labels`.

    Without those, each column also keeps the tags that it had in the `earlier` model.
    """
    found = _columns(train, "tag")
    before = {column.name: column for column in earlier.columns} if earlier and not given else {}
    if len(before) == len(found) == 1:  # A lone column may go by any name.
        before = dict(zip(found, before.values(), strict=True))

    def column(name: str, cells: Ragged) -> Column:
        tags = tuple(given) or labels.ordered(cells.names)
        scheme, theirs = schemes.detect(tags, map(cells.named, range(len(cells)))), before.get(name)
        if theirs and theirs.scheme == scheme and _shares_a_type(tags, theirs.values):
            tags = with_earlier_labels(tags, theirs.values)
        return Column(name, tags, scheme)

    features = _columns(train, "feature").items()
    return Tagging(
        tuple(column(name, cells) for name, cells in found.items()),
        tuple(Column(name, labels.ordered(cells.names)) for name, cells in features),
        bool(train.get("has_predicate")[0]),
        bool(train.get("long_words").sum() <= _FEW_LONG_WORDS * train.counts("word_place").sum()),
    )


def split(stored: Split, tagging: Tagging) -> Split:
    """Adds what depends on the model. Its `targets` are [words, columns] places in the model's
    tags, or -1 for a tag that it lacks.
    """
    if np.ptp(stored.get("has_predicate").view(np.uint8)):
        raise UsageError(
            "some of the files have predicates and others have none. Train semantic roles and "
            "other tags separately."
        )
    bounds = stored.arrays["word_place"].bounds

    def ids(kind: str, columns: Sequence[Column]) -> np.ndarray:
        found = np.empty((bounds[-1], len(columns)), np.int32)
        for at, (column, own) in enumerate(
            zip(columns, _columns(stored, kind).values(), strict=True)
        ):
            found[:, at] = np.array([column.places.get(name, -1) for name in own.names])[own.values]
        return found

    spans = (tagging.spans(tags(stored, row)) for row in range(len(stored)))
    return stored.under(tagging.labels()).with_arrays(
        target=Ragged(ids("tag", tagging.columns), bounds),
        word_feature=Ragged(ids("feature", tagging.features) + 1, bounds),
        label=Ragged.of_names([*map(tagging.label, own)] for own in spans),
    )


def tags(split: Split, row: int) -> list[list[str]]:
    """A row's tags, as a list for each column."""
    return [own.named(split.stored_row(row)) for own in split.derived(_columns, "tag").values()]


def words(split: Split, row: int) -> list[str]:
    return split.text(row).split(" ")


def _columns(split: Split, kind: str) -> dict[str, Ragged]:
    """The cells of all stored rows, by what the first file calls each column."""
    names = split.arrays[f"{kind}_columns"].named(0)
    return {name: split.arrays[f"{kind}{at}"] for at, name in enumerate(names)}


def _shares_a_type(ours: Sequence[str], theirs: Sequence[str]) -> bool:
    """Any two taggers of spans share O, even if they have nothing else in common."""
    return bool((set(map(str.casefold, ours)) - {"o", "_"}) & set(map(str.casefold, theirs)))
