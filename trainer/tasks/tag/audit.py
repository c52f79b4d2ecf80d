"""What the audit checks of tags: their schemes, and the sequences that break them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from trainer.console import count
from trainer.data.labels import listed
from trainer.data.schema import AuditDetails
from trainer.data.split import Split
from trainer.tasks.tag import arrays, schemes
from trainer.tasks.tag.tagging import Column, Tagging

_EXAMPLES = 5


@dataclass(frozen=True)
class Tags:
    """One column of one split."""

    scheme: str | None
    counts: dict[str, int]  # words
    unknown: list[str]  # the tags that the model will lack
    broken: int  # sentences
    examples: list[dict[str, str]]  # `where`, `word` and `tags` of some that are broken


def details(splits: Mapping[str, Split], tagging: Tagging) -> AuditDetails:
    found = {
        column.name: {name: _tags(split, at, column) for name, split in splits.items()}
        for at, column in enumerate(tagging.columns)
    }
    figures = {
        f"sentences whose {column!r} break {scheme}": {
            name: f"{tags.broken:,}" for name, tags in by_split.items()
        }
        for column, by_split in found.items()
        if (scheme := by_split["train"].scheme)
    }
    return AuditDetails({"tags": found}, figures, list(_warnings(found)))


def _warnings(found: Mapping[str, Mapping[str, Tags]]) -> Iterator[str]:
    for column, splits in found.items():
        for name, tags in splits.items():
            if tags.broken:
                one = tags.examples[0]
                yield (
                    f"{name} has {count(tags.broken, 'sentence')} whose {column!r} break "
                    f"{tags.scheme}, which a CRF never predicts. For one, {one['where']} has "
                    f"{one['tags']} at {one['word']}."
                )
            if tags.unknown:
                unknown = listed(tags.unknown)
                yield f"tags in {name} but not in train are never predicted: {unknown}."
        train = splits["train"]
        if all(map(str.isdecimal, train.counts)):
            yield (
                f"{column!r} holds numbers, so each word is scored on its own. If they stand for "
                "tags such as B-PER, name those in --labels."
            )
        elif train.scheme is None and (odd := _odd_ones(train.counts)):
            yield (
                f"{column!r} would mark spans but for {listed(map(repr, odd))}, so each word is "
                "scored on its own. Correct those tags."
            )


def _tags(split: Split, at: int, column: Column) -> Tags:
    counts: Counter[str] = Counter()
    broken, examples = 0, list[dict[str, str]]()
    for row in range(len(split)):
        counts.update(tags := arrays.tags(split, row)[at])
        if column.scheme and (places := schemes.broken(tags, column.scheme)):
            broken += 1
            if len(examples) < _EXAMPLES:
                place = places[0]
                word = f"word {place + 1} ({arrays.words(split, row)[place]!r:.40})"
                shown = " ".join(tags[max(0, place - 1) : place + 1])
                examples.append({"where": split.where(row), "word": word, "tags": shown})
    unknown = sorted(counts.keys() - column.places.keys())
    return Tags(column.scheme, dict(counts.most_common()), unknown, broken, examples)


def _odd_ones(counts: Mapping[str, int]) -> list[str]:
    """The few tags, perhaps mistyped, that keep the others from following a scheme."""
    odd = [tag for tag in counts if tag != "O" and tag[:2] not in ("B-", "I-", "E-", "S-", "M-")]
    return odd if 2 * len(odd) < len(counts) and schemes.detect(counts.keys() - odd) else []
