"""BEIR's folder, whose judgements name queries and passages by their ids, as rows of texts."""

from __future__ import annotations

from collections.abc import Iterator, Set
from typing import Any

from trainer.data.readers import json_values
from trainer.data.readers.text import TextFile
from trainer.data.sources import Source
from trainer.data.table import Record, Table, place
from trainer.errors import UsageError


def pairs(source: Source, judgements: Table, encoding: str | None) -> Table:
    """A record for each query. A passage whose score is 0 or less is a hard negative."""
    assert source.queries
    assert source.corpus
    by_query: dict[str, tuple[int, dict[str, bool]]] = {}
    for record in judgements.records:
        try:
            query, *_, passage, score = map(str.strip, record.values)
            by_query.setdefault(query, (record.line, {}))[1][passage] = float(score) > 0
        except (TypeError, ValueError):
            where = place(source.name, judgements.unit, record.line)
            raise UsageError(f"{where} is not a query's id, a passage's id and a score.") from None
    queries = _by_id(source.queries, by_query.keys(), encoding)
    corpus = _by_id(source.corpus, {id for _, each in by_query.values() for id in each}, encoding)

    def records() -> Iterator[Record]:
        for query, (line, judged) in by_query.items():
            if unknown := {query} - queries.keys() or judged.keys() - corpus.keys():
                yield Record(line, None, f"no query or passage has the id {min(unknown)!r}")
                continue
            right, wrong = ([corpus[id] for id in judged if judged[id] is x] for x in (True, False))
            values = {"id": query, "query": queries[query], "passage": right, "negatives": wrong}
            yield Record(line, values, unlabelled=None if right else "no score above 0")

    return judgements.reshaped("BEIR's layout", records())


def titled(title: Any, text: Any) -> Any:
    """A passage as it is searched: after its title."""
    return f"{str(title).strip()} {text.strip()}" if title and isinstance(text, str) else text


def _by_id(source: Source, wanted: Set[str], encoding: str | None) -> dict[str, Any]:
    found = {}
    with source.open() as file:
        for record in json_values.read(TextFile(source.name, file, encoding)).records:
            if record.problem:
                raise UsageError(f"{place(source.name, 'line', record.line)}: {record.problem}.")
            if (id := str(record.values.get("_id"))) in wanted:
                found[id] = titled(record.values.get("title"), record.values.get("text"))
    return found
