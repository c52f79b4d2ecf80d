"""Parquet, Feather and the Arrow files of `datasets`, a batch of typed columns at a time."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import IO, Any

from trainer.data.readers import binary
from trainer.data.table import Key, Record, Table, keyed

_PARQUET, _FILE, _STREAM = (b"PAR1\x15", b"PAR1\x00"), b"ARROW1\0\0", b"\xff\xff\xff\xff"
MAGIC = (*_PARQUET, _FILE, _STREAM)
_BATCH = 512  # rows


def read(name: str, file: IO[bytes], start: bytes) -> Table:
    from pyarrow import ipc, parquet

    form, file = "Parquet" if start.startswith(_PARQUET) else "Arrow", binary.seekable(file)
    with binary.explained(name, form):
        file.seek(0)
        if form == "Parquet":
            # Without these two settings a whole row group is read at once, however large.
            opened = parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
            schema, batches = opened.schema_arrow, opened.iter_batches(_BATCH, use_threads=False)
        elif start == _FILE:
            opened = ipc.open_file(file)
            schema, batches = opened.schema, map(opened.get_batch, range(opened.num_record_batches))
        else:
            batches = ipc.open_stream(file)
            schema = batches.schema
        types, metadata = {each.name: each.type for each in schema}, schema.metadata or {}

    def records() -> Iterator[Record]:
        with binary.explained(name, form):
            parts = (
                each.slice(at, _BATCH) for each in batches for at in range(0, len(each), _BATCH)
            )
            rows = (row for part in parts for row in zip(*map(_values, part.columns), strict=True))
            for number, row in enumerate(rows, 1):
                yield Record(number, dict(zip(titles, row, strict=True)))

    titles = schema.names
    table = keyed(form, records(), unit="row")
    table.types, table.classes = types, _classes(metadata.get(b"huggingface", b""))
    return table


def _values(column: Any) -> list[Any]:
    """Python's times have no nanoseconds, so a column that does becomes text in ISO 8601."""
    import pyarrow as pa

    if pa.types.is_timestamp(column.type):
        try:
            column = column.cast(pa.timestamp("us", column.type.tz))
        except pa.ArrowInvalid:
            return [text and text.replace(" ", "T") for text in column.cast("string").to_pylist()]
    return column.to_pylist()


def _classes(metadata: bytes) -> dict[Key, tuple[str, ...]]:
    """The names that Hugging Face's `datasets` keeps for the integers of each `ClassLabel`."""
    try:
        found = {
            key: _names(each) for key, each in json.loads(metadata)["info"]["features"].items()
        }
    except (ValueError, LookupError, TypeError, AttributeError):
        return {}
    return {key: names for key, names in found.items() if names}


def _names(feature: Any) -> tuple[str, ...]:
    if isinstance(feature, list):
        return _names(feature[0])
    if "feature" in feature:
        return _names(feature["feature"])
    return tuple(str(name).strip() for name in feature.get("names") or ())
