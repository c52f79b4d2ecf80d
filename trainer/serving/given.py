"""The arguments of `Model.predict` and `Model.embed`, as rows."""

from __future__ import annotations

import tempfile
from collections.abc import Iterable, Mapping, Set
from pathlib import Path
from typing import Any

from trainer.data import in_memory
from trainer.data.rows import Findings, Row, read_rows
from trainer.data.schema import Schema
from trainer.data.settings import ReadSettings
from trainer.data.sources import Source
from trainer.errors import UsageError

_NAME = "<texts>"


def rows(schema: Schema, texts: Any, pairs: Any) -> list[Row]:
    firsts = texts if _is_table(texts) else _listed("texts", texts)
    takes_records = dict in schema.GIVEN_TYPES
    if _is_table(firsts) or (firsts and isinstance(firsts[0], Mapping) and not takes_records):
        if pairs is not None:
            raise TypeError("pairs goes with a list of texts. A table has both texts as columns.")
        return _of_table(schema.unlabelled(), firsts)
    _check("texts", firsts, schema.GIVEN_TYPES)
    seconds = [None] * len(firsts) if pairs is None else _listed("pairs", pairs)
    _check("pairs", seconds, (str, type(None)))
    if len(seconds) != len(firsts):
        raise UsageError(f"texts has {len(firsts):,} items and pairs has {len(seconds):,}")
    return schema.given_rows(firsts, seconds)


def _is_table(value: Any) -> bool:
    """By its class, since a pandas Series has an attribute for each label in its index."""
    return any(hasattr(type(value), name) for name in ("columns", "column_names"))


def _of_table(schema: Schema, table: Any) -> list[Row]:
    """Its columns are chosen as those of a file are."""
    with tempfile.TemporaryDirectory(prefix="trainer-") as folder:
        source, findings = Source(_NAME, Path(folder, "texts")), Findings()
        in_memory.write("texts", table, source.local)
        found = list(read_rows([source], ReadSettings(), schema, findings, keep_empty=True))
    findings.say_warnings([_NAME])
    if found and schema.trained_on:
        fix = "Give the two columns as texts and pairs."
        schema.trained_on.check_pairs(_NAME, found[0].pair is not None, fix)
    return found


def _listed(name: str, values: Iterable[Any]) -> list[Any]:
    if isinstance(values, str | bytes):
        raise TypeError(f"{name} takes a list of strings. For one text, write [text].")
    if _is_table(values) or isinstance(values, Mapping | Set):
        raise TypeError(f"{name} takes a list or one column, not a {type(values).__name__}")
    return list(values)


def _check(name: str, values: list[Any], kinds: tuple[type, ...]) -> None:
    for number, value in enumerate(values):
        if not isinstance(value, kinds):
            raise TypeError(f"{name}[{number}] is of type {type(value).__name__}, not a string")
