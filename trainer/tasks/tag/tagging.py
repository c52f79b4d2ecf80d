"""What a tagger reads and predicts for each word, and the sentences that hold it."""

from __future__ import annotations

import bisect
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from trainer.data import labels
from trainer.tasks.tag import schemes

_BLANK_LINE = re.compile(r"(?:\n|\r(?!\n))[^\S\r\n]*[\r\n]|\u2029")
_OUTSIDE = ("O", "_")
_PREDICATE = ("V", "C-V")  # It is given, so finding it earns nothing.


class Raw(NamedTuple):
    """The text that a sentence's words were cut from."""

    text: str
    offsets: list[list[int]]  # each word's first character, and the one after its last


class Sentence(NamedTuple):
    words: tuple[str, ...]
    tags: Mapping[str, Sequence[str]]  # by column
    features: Mapping[str, Sequence[str]]
    predicate: int | None = None  # the word whose semantic roles the tags are
    raw: Raw | None = None
    goes_on: bool = False  # whether it continues the raw text of the row before

    @staticmethod
    def joined(parts: Sequence[Sentence]) -> Sentence:
        """The words of a raw text that was cut into these parts."""
        if (raw := parts[0].raw) is None:
            return parts[0]
        offsets = [word for part in parts if part.raw for word in part.raw.offsets]
        words = tuple(word for part in parts for word in part.words)
        return parts[0]._replace(words=words, raw=raw._replace(offsets=offsets))

    def paragraph_starts(self) -> list[int]:
        """The words of a raw text that follow a blank line."""
        if self.raw is None:
            return []
        blanks = (found.start() for found in _BLANK_LINE.finditer(self.raw.text))
        after = {
            bisect.bisect_left(self.raw.offsets, at, key=lambda word: word[0]) for at in blanks
        }
        return sorted(after - {0, len(self.words)})

    def text(self) -> str:
        """The words, with one space between them and the predicate in brackets."""
        words = [word.replace(" ", "\xa0") for word in self.words]
        if self.predicate is not None:
            words[self.predicate] = f"[{words[self.predicate]}]"
        return " ".join(words)


class Span(NamedTuple):
    column: int
    type: str
    start: int
    end: int  # the word after its last


@dataclass(frozen=True)
class Column:
    name: str
    values: tuple[str, ...]
    scheme: str | None = None  # None where each tag stands for itself, as a part of speech does

    @cached_property
    def places(self) -> dict[str, int]:
        return {value: place for place, value in enumerate(self.values)}

    @property
    def tags_every_word(self) -> bool:
        return self.scheme is None and not any(tag in self.places for tag in _OUTSIDE)


@dataclass(frozen=True)
class Tagging:
    columns: tuple[Column, ...]  # a head for each
    features: tuple[Column, ...] = ()
    roles: bool = False  # whether each sentence comes with a predicate
    by_character: bool = False  # whether the words are single characters, as is usual in Chinese
    running_text: bool = (
        False  # whether raw text is tokenised whole, as transformers' pipeline does
    )

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> Tagging:
        columns, features = (
            tuple(Column(c["name"], tuple(c["values"]), c["scheme"]) for c in document[part])
            for part in ("columns", "features")
        )
        return cls(**{**document, "columns": columns, "features": features})

    def to_json(self) -> dict[str, Any]:
        """A model that reads by word is stored as it was before there were others."""
        return {k: v for k, v in asdict(self).items() if v or k != "running_text"}

    def named(self, output: np.ndarray) -> list[list[str]]:
        """The tags in each column, from a row's [words, columns, …] output."""
        pairs = zip(self.columns, output[:, :, 0].T.astype(int).tolist(), strict=True)
        return [[column.values[place] for place in places] for column, places in pairs]

    def spans(self, tags: Sequence[Sequence[str]], paragraphs: Sequence[int] = ()) -> list[Span]:
        """What is scored in one sentence, from its tags in each column.

        No span runs on into a word that starts one of the `paragraphs`.
        """
        return [
            span._replace(start=first + span.start, end=first + span.end)
            for at, column in enumerate(tags)
            for first, end in itertools.pairwise([0, *paragraphs, len(column)])
            for span in self._spans(at, column[first:end])
        ]

    def label(self, span: Span) -> str:
        """A type's name in scores and in the audit."""
        several = len(self.columns) > 1
        return f"{self.columns[span.column].name}: {span.type}" if several else span.type

    def labels(self) -> tuple[str, ...]:
        """The names of all the span types that the tags can mark."""
        spans = (
            span
            for at, column in enumerate(self.columns)
            for tag in column.values
            for span in self._spans(at, [tag])
        )
        return labels.ordered(set(map(self.label, spans)))

    def _spans(self, column: int, tags: Sequence[str]) -> Iterator[Span]:
        if self.columns[column].scheme:
            spans = (Span(column, *span) for span in schemes.spans(tags))
        else:
            tagged = (at for at, tag in enumerate(tags) if tag not in _OUTSIDE)
            spans = (Span(column, tags[at], at, at + 1) for at in tagged)
        return (span for span in spans if not (self.roles and span.type in _PREDICATE))
