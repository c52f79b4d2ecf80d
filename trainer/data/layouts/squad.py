"""SQuAD's layout, in which articles hold paragraphs and those hold questions. MRQA has it too."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from trainer.data.table import Record, Table


def questions(table: Table) -> Table:
    """A record for each question of a table of articles or paragraphs. Others stay as they are.

    Such a file is often one line, so a record's place is the number of its question.
    """
    if not any(_is_nested(record.values) for record in table.sample):
        return table
    found = (
        question
        for record in table.records
        if record.problem or record.values.keys() != {"header"}
        for question in (
            [f"line {record.line}: {record.problem}"]
            if record.problem
            else _flat(record.values, {})
        )
    )
    records = (
        Record(number, None, each) if isinstance(each, str) else Record(number, each)
        for number, each in enumerate(found, 1)
    )
    return table.reshaped(f"{table.form} in SQuAD's layout", records, "question")


def _is_nested(values: Any) -> bool:
    if not isinstance(values, dict):
        return False
    if isinstance(paragraphs := values.get("paragraphs"), list):
        return any(map(_is_nested, paragraphs))
    return "context" in values and isinstance(values.get("qas"), list)


def _flat(part: Any, inherited: dict[str, Any]) -> Iterator[dict[str, Any] | str]:
    """The questions of an article or a paragraph. A string says what is wrong with one."""
    key = "paragraphs" if isinstance(part, dict) and "paragraphs" in part else "qas"
    if not isinstance(part, dict) or not isinstance(part.get(key), list):
        yield f'{part!r:.40} has no list of "paragraphs" or "qas"'
        return
    shared = inherited | {name: value for name, value in part.items() if name not in (key, "id")}
    for member in part[key]:
        if key == "paragraphs":
            yield from _flat(member, shared)
        elif isinstance(member, dict):
            yield shared | ({"id": member["qid"]} if "qid" in member else {}) | member
        else:
            yield f'{member!r:.40} is not an object such as {{"question": "…"}}'
