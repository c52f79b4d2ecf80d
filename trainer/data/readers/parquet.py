"""Parquet, a batch of rows at a time."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import IO, Any

from trainer.data.readers import extras
from trainer.data.readers.records import Key, Record, Table, keyed


def read(name: str, file: IO[bytes]) -> Table:
    parquet = extras.library("pyarrow.parquet", "parquet", name)
    with extras.explained(name, "Parquet"):
        # Without these two settings a whole row group is read at once, however large.
        opened = parquet.ParquetFile(extras.seekable(file), buffer_size=1 << 20, pre_buffer=False)
        metadata = opened.schema_arrow.metadata or {}
    table = keyed("Parquet", _records(name, opened), unit="row")
    table.label_names = _class_names(metadata.get(b"huggingface", b""))
    return table


def _class_names(metadata: bytes) -> dict[Key, tuple[str, ...]]:
    """The names that Hugging Face's `datasets` keeps for the integers of each `ClassLabel`."""
    try:
        features = json.loads(metadata)["info"]["features"]
        found = {key: _names(feature) for key, feature in features.items()}
    except (ValueError, LookupError, TypeError, AttributeError):
        return {}
    return {key: names for key, names in found.items() if names}


def _names(feature: Any) -> tuple[str, ...]:
    if isinstance(feature, list):
        return _names(feature[0])
    if "feature" in feature:
        return _names(feature["feature"])
    return tuple(str(name).strip() for name in feature.get("names") or ())


def _records(name: str, opened: Any) -> Iterator[Record]:
    with extras.explained(name, "Parquet"):
        batches = opened.iter_batches(batch_size=512, use_threads=False)
        rows = (row for batch in batches for row in batch.to_pylist())
        for number, row in enumerate(rows, 1):
            yield Record(number, row)
