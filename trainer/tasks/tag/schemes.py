"""Tags that mark spans: which scheme they follow, what it allows, and the spans themselves."""

from __future__ import annotations

import functools
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from trainer.nn.crf.chains import Allowed

SCHEMES = ("BIO", "IOB1", "BIOES", "BMES", "BILOU")
_LETTERS = {"BIO": set("BIO"), "BIOES": set("BIOES"), "BMES": set("BMESO"), "BILOU": set("BILOU")}
_TAG = re.compile(r"O|([BIMELSU])(?:[-_](.+))?", re.DOTALL)
_SUFFIXED = re.compile(r"(.+)[-_]([BIMELSU])")
_SYNONYMS = {"M": "I", "L": "E", "U": "S"}
_UNTYPED = "_"


class Span(NamedTuple):
    type: str
    start: int
    end: int  # one past the last word


class _Tag(NamedTuple):
    role: str  # B, I, E, S or O
    type: str

    def continues(self, before: _Tag) -> bool:
        return before.role in "BI" and self.role in "IE" and self.type == before.type


_OUTSIDE = _Tag("O", _UNTYPED)  # What stands before and after each sentence.


def detect(tags: Iterable[str], sentences: Iterable[Sequence[str]] = ()) -> str | None:
    """The scheme of a set of tags, or None if they do not mark spans.

    BIO and IOB1 have the same tags. It is IOB1 if most early spans of `sentences` begin with I.
    """
    tags = set(tags)
    letters = {tag[:1] for tag in tags}
    if not (all(map(_TAG.fullmatch, tags)) and letters - {"O"}):
        return None
    scheme = next((name for name, known in _LETTERS.items() if letters <= known), None)
    if scheme != "BIO":
        return scheme
    first_letters = (each[span.start][0] for each in sentences for span in spans(each))
    openers = Counter(itertools.islice(first_letters, 20_000))
    return "IOB1" if openers["I"] > openers["B"] or "B" not in letters else "BIO"


def has_suffixes(tags: Iterable[str]) -> bool:
    """Whether the tags are written back to front, as `PER-B` and `PER-I` are."""
    tags = set(tags) - {"O"}
    found = [_SUFFIXED.fullmatch(tag) for tag in tags]
    return all(found) and any(tag[-1] == "B" for tag in tags) and not detect(tags)


def prefixed(tag: str) -> str:
    """`B-PER` for `PER-B`."""
    found = _SUFFIXED.fullmatch(tag)
    return f"{found[2]}-{found[1]}" if found else tag


def allowed(tags: Sequence[str], scheme: str | None) -> Allowed:
    """What may begin a sentence, follow what, and end it.

    Where no tag can stand alone, sentences of some lengths would have no path, so all is allowed.
    """
    anything = np.ones((len(tags) + 1, len(tags) + 1), bool)
    pairs = anything
    if scheme is not None:
        parsed = [_OUTSIDE, *map(_parse, tags)]
        pairs = np.array([[_may_follow(a, b, scheme) for b in parsed] for a in parsed])
        if not (pairs[0] & pairs[:, 0] & pairs.diagonal())[1:].any():
            pairs = anything
    return Allowed(pairs[0, 1:], pairs[1:, 1:], pairs[1:, 0])


def spans(tags: Sequence[str]) -> list[Span]:
    """A sentence's spans as conlleval reads them: a tag that continues no span begins one."""
    found: list[Span] = []
    for place, (before, tag) in enumerate(pairwise([_OUTSIDE, *map(_parse, tags)])):
        if tag.continues(before):
            found[-1] = found[-1]._replace(end=place + 1)
        elif tag.role != "O":
            found.append(Span(tag.type, place, place + 1))
    return found


def broken(tags: Sequence[str], scheme: str) -> list[int]:
    """The places of the tags that may not follow what they do, or may not end the sentence."""
    pairs = enumerate(pairwise([_OUTSIDE, *map(_parse, tags), _OUTSIDE]))
    places = (place for place, pair in pairs if not _may_follow(*pair, scheme))
    return sorted({min(place, len(tags) - 1) for place in places})


def _may_follow(before: _Tag, tag: _Tag, scheme: str) -> bool:
    if scheme == "BIO":
        return tag.role != "I" or tag.continues(before)
    if scheme == "IOB1":  # B only parts two spans of one type.
        return tag.role != "B" or tag._replace(role="I").continues(before)
    return tag.continues(before) or (before.role in "ESO" and tag.role in "BSO")


@functools.cache
def _parse(tag: str) -> _Tag:
    """A tag of no scheme, as dev data may hold, is in no span."""
    match = _TAG.fullmatch(tag)
    if match is None or match[1] is None:
        return _OUTSIDE
    return _Tag(_SYNONYMS.get(match[1], match[1]), match[2] or _UNTYPED)
