"""SQuAD's layout, in which articles hold paragraphs and those hold questions, as flat records."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterator
from typing import Any

from trainer.data.readers.records import Record, Table, keyed

_ARTICLES = re.compile(r'"data"\s*:\s*\[\s*\{')
_KEYS = [re.compile(rf'"{key}"\s*:\s*\[') for key in ("paragraphs", "qas")]


def is_whole_file(head: str) -> bool:
    """Whether a JSON file starts as `{"data": [articles]}` does."""
    return head.lstrip().startswith("{") and all(key.search(head) for key in (_ARTICLES, *_KEYS))


def flattened(table: Table) -> Table:
    """A record for each question of a table of articles or paragraphs. Others stay as they are.

    Such a file is often one line, so a record's place is the number of its question.
    """
    if not any(_is_nested(record.values) for record in table.sample):
        return table
    flat = keyed(f"{table.form} in SQuAD's layout", _numbered(table.records), "question")
    table.file_findings.changed("each question in SQuAD's layout is now a row")
    return dataclasses.replace(flat, file_findings=table.file_findings)


def _is_nested(values: Any) -> bool:
    if not isinstance(values, dict):
        return False
    if isinstance(paragraphs := values.get("paragraphs"), list):
        return any(map(_is_nested, paragraphs))
    return "context" in values and isinstance(values.get("qas"), list)


def _numbered(records: Iterator[Record]) -> Iterator[Record]:
    number = 0
    for record in records:
        broken = [f"line {record.line}: {record.problem}"]
        for found in broken if record.problem else _questions(record.values, {}):
            number += 1
            yield Record(number, None, found) if isinstance(found, str) else Record(number, found)


def _questions(part: Any, inherited: dict[str, Any]) -> Iterator[dict[str, Any] | str]:
    """The questions of an article or a paragraph. A string says what is wrong with one."""
    key = "paragraphs" if isinstance(part, dict) and "paragraphs" in part else "qas"
    if not isinstance(part, dict) or not isinstance(part.get(key), list):
        yield f'{part!r:.40} has no list of "paragraphs" or "qas"'
        return
    shared = inherited | {name: value for name, value in part.items() if name not in (key, "id")}
    for member in part[key]:
        if key == "paragraphs":
            yield from _questions(member, shared)
        elif isinstance(member, dict):
            yield shared | member
        else:
            yield f'{member!r:.40} is not an object such as {{"question": "…"}}'
