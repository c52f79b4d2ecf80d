"""Tables with one word a row, and a column that says which sentence the word belongs to."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

from trainer.data import names
from trainer.data.readers.records import Key, Record, Table, cell_of, peek

_SENTENCE = ("sentence#", "sentenceid", "sentenceidx", "sentenceno", "sentid", "sentence", "sent")


def sentence_column(titles: Sequence[str]) -> int | None:
    """Its place among the titles, if they also name a column of words."""
    found = list(map(names.plain, titles))
    places = (found.index(name) for name in _SENTENCE if name in found)
    return next(places, None) if {"word", "words", "token", "tokens", "form"} & {*found} else None


def grouped(table: Table) -> Table:
    """A record for each sentence, as CoNLL columns give. Other tables stay as they are."""
    keys, titles = list(table.columns), list(table.columns.values())
    if table.by_word or (place := sentence_column(titles)) is None:
        return table
    words = next(key for key in keys if names.plain(table.columns[key]) in names.WORDS)
    cells = table.sampled(words)
    if sum(isinstance(cell, list) or " " in str(cell).strip() for cell in cells) * 2 >= len(cells):
        return table
    if all(map(names.is_blank, table.sampled(keys[place]))):
        table.file_findings.warn(
            f"{titles[place]!r} is empty, so all its words are read as one sentence."
        )
    first, records = peek(_sentences(table.records, keys, keys[place]))
    table.file_findings.changed(f"{titles[place]!r} now says where each sentence starts")
    return dataclasses.replace(
        table,
        form=f"{table.form} with one word a row, in sentences by {titles[place]!r}",
        columns=dict(enumerate(titles)),
        sample=[record for record in first if not record.problem],
        records=records,
        label_names={keys.index(key): found for key, found in table.label_names.items()},
        by_word=True,
    )


def _sentences(rows: Iterator[Record], keys: list[Key], sentence: Key) -> Iterator[Record]:
    """A sentence ends where its column changes. A blank cell there repeats the one above."""
    words: list[Record] = []
    current = None
    for row in rows:
        name = None if row.problem else _trimmed(row, sentence)
        if not names.is_blank(name) and name != current:
            yield from _sentence(words, keys)
            words, current = [], name
        words.append(row)
    yield from _sentence(words, keys)


def _sentence(words: list[Record], keys: list[Key]) -> Iterator[Record]:
    if bad := [word for word in words if word.problem]:
        yield bad[0]
    elif words:
        values = {at: [_trimmed(word, key) for word in words] for at, key in enumerate(keys)}
        yield Record(words[0].line, values, lines=tuple(word.line for word in words))


def _trimmed(row: Record, key: Key) -> Any:
    cell = cell_of(row.values, key)
    return cell.strip() or cell if isinstance(cell, str) else cell
