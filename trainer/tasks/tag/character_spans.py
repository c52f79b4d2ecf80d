"""Entities given by their offsets, in characters or in words, as a BIO tag for each word."""

from __future__ import annotations

import bisect
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from trainer.console import count
from trainer.data import names, printed
from trainer.data.labels import tidy
from trainer.data.table import BadRow, Column
from trainer.tasks.tag.tagging import Raw

COLUMNS = ("spans", "entities", "label", "labels", "ner", "tags", "annotations")
_OFFSETS = (("start", "end"), ("start_offset", "end_offset"), ("start_idx", "end_idx"))
_PAIRS = ("span", "offset", "offsets", "position")  # each holds a start and an end
_TYPES = ("label", "labels", "type", "entity", "tag")
_OVERLAP = "overlap a longer one, and are left out"
_CUT = "start or end inside a word, and are widened to it"
_BLANK = "hold no word, and are left out"


class Entity(NamedTuple):
    start: int
    end: int  # the character after its last
    type: str
    text: Any = None  # as the file quotes it, if it does


def holds_spans(column: Column) -> bool:
    """Whether a column's cells list spans, and not a tag for each word."""

    def lists_spans(cell: Any) -> bool:
        try:
            return bool(entities(cell))
        except BadRow:
            return False

    return not column.table.by_word and any(map(lists_spans, column.sample))


def entities(cell: Any) -> list[Entity]:
    """The spans of a cell, as doccano, Label Studio, Prodigy, spaCy or CLUENER write them."""
    value = [] if names.is_blank(cell) else printed.unpacked(cell)
    if isinstance(value, dict) and isinstance(value.get("entities"), list):
        value = value["entities"]
    try:
        if isinstance(value, dict):  # CLUENER: {type: {text: [[first, last], …]}}
            return [
                Entity(_offset(first), _offset(last) + 1, tidy(kind), text)
                for kind, texts in value.items()
                for text, places in texts.items()
                for first, last in places
            ]
        return [entity for member in value for entity in _listed(member)]
    except (TypeError, ValueError, AttributeError, StopIteration):
        raise BadRow(f'its spans are {cell!r:.40}, not a list such as [[0, 3, "PER"]]') from None


def _listed(member: Any) -> list[Entity]:
    if not isinstance(member, dict):
        start, end, kind = member
        return [Entity(_offset(start), _offset(end), tidy(kind))]
    pairs = (member[key] for key in _PAIRS if isinstance(member.get(key), list))
    apart = ((member[a], member[b]) for a, b in _OFFSETS if a in member and b in member)
    start, end = next(apart, None) or next(pairs)
    kinds = next(member[key] for key in _TYPES if member.get(key) is not None)
    kinds = kinds if isinstance(kinds, list) else [kinds]
    return [Entity(_offset(start), _offset(end), tidy(kind), member.get("text")) for kind in kinds]


def _offset(value: Any) -> int:
    if type(value) is not int:
        raise TypeError(value)
    return value


class SpanTagger:
    """Tags the sentences of one file, and counts the spans that tags cannot express."""

    def __init__(self) -> None:
        self._spans = 0
        self._faults: Counter[str] = Counter()
        self._first_lines: dict[str, int] = {}

    def by_character(self, raw: Raw, cell: Any, line: int) -> list[str]:
        return self._tags(
            {_in_characters(each, raw.text) for each in entities(cell)}, raw.offsets, line
        )

    def by_word(self, words: int, cell: Any, inclusive: bool, line: int) -> list[str]:
        found = {(each.start, each.end + inclusive, each.type) for each in entities(cell)}
        for start, end, kind in found:
            if not (kind and 0 <= start < end <= words):
                where = f"{start} to {end - inclusive}"
                raise BadRow(f"its span {kind!r} from {where} is not within its {words:,} words")
        return self._tags(found, [[at, at + 1] for at in range(words)], line)

    def _tags(
        self, found: set[tuple[int, int, str]], offsets: list[list[int]], line: int
    ) -> list[str]:
        starts, ends = ([word[side] for word in offsets] for side in (0, 1))
        tags = ["O"] * len(starts)
        for start, end, kind in sorted(found, key=lambda span: (span[0] - span[1], span)):
            first, stop = bisect.bisect_right(ends, start), bisect.bisect_left(starts, end)
            self._spans += 1
            if first >= stop or set(tags[first:stop]) != {"O"}:
                self._count(_BLANK if first >= stop else _OVERLAP, line)
                continue
            if starts[first] < start or ends[stop - 1] > end:
                self._count(_CUT, line)
            tags[first:stop] = [f"B-{kind}"] + [f"I-{kind}"] * (stop - first - 1)
        return tags

    def warnings(self, where: Callable[[int], str]) -> Iterator[str]:
        for fault, spans in self._faults.items():
            yield (
                f"{spans:,} of {count(self._spans, 'span')} {fault}. "
                f"For one, see {where(self._first_lines[fault])}."
            )

    def _count(self, fault: str, line: int) -> None:
        self._faults[fault] += 1
        self._first_lines.setdefault(fault, line)


def _in_characters(entity: Entity, text: str) -> tuple[int, int, str]:
    """The span's place, checked against its quoted text. Browsers count an emoji as two."""
    start, end = entity.start, entity.end
    if not entity.type:
        raise BadRow(f"its span from {start} to {end} has no type")
    if isinstance(entity.text, str):
        quoted = entity.text.replace("\\n", "\n").split()
        for first, stop in ((start, end), _from_utf16(text, (start, end)), (start, end + 1)):
            if first >= 0 and text[first:stop].replace("\\n", "\n").split() == quoted:
                return first, stop, entity.type
        raise BadRow(
            f"its span {entity.text!r:.40} is not at {start} to {end}, "
            f"where the text has {text[start:end]!r:.40}"
        )
    if not 0 <= start < end <= len(text):
        raise BadRow(f"its span from {start} to {end} is not within its {len(text):,} characters")
    return start, end, entity.type


def _from_utf16(text: str, offsets: Sequence[int]) -> list[int]:
    units = text.encode("utf-16-le")
    return [len(units[: 2 * offset].decode("utf-16-le", "ignore")) for offset in offsets]
