"""Parquet, Feather and the Arrow files of `datasets`, a batch of typed columns at a time."""

from __future__ import annotations

import functools
import io
import itertools
import json
import math
from collections.abc import Iterable, Iterator
from typing import IO, Any

from trainer.data.readers import binary
from trainer.data.table import Cut, Key, Part, Record, Table, keyed, share

_PARQUET, _FILE, _STREAM = (b"PAR1\x15", b"PAR1\x00"), b"ARROW1\0\0", b"\xff\xff\xff\xff"
MAGIC = (*_PARQUET, _FILE, _STREAM)
_BATCH = 512  # rows
_LEAST_ROW = 32  # bytes that a row counts for, however well Parquet has packed it


def read(name: str, file: IO[bytes], start: bytes) -> Table:
    from pyarrow import ipc, parquet

    form, file = "Parquet" if start.startswith(_PARQUET) else "Arrow", binary.seekable(file)

    def records(batches: Iterable[Any], first: int = 0, stop: float = math.inf) -> Iterator[Record]:
        """Those of the batches' rows that are from `first` up to `stop`."""
        with binary.explained(name, form):
            number = 0
            for batch in batches:
                for at in range(max(first, 0), int(min(stop, len(batch))), _BATCH):
                    columns = batch.slice(at, min(_BATCH, stop - at)).columns
                    for row in zip(*map(_values, columns), strict=True):
                        number += 1
                        yield Record(number, dict(zip(titles, row, strict=True)))
                first, stop = first - len(batch), stop - len(batch)
                if stop <= 0:
                    return

    def by_rows(index: int, count: int, top: int) -> Part:
        groups = map(opened.metadata.row_group, range(opened.num_row_groups))
        ends = [0, *itertools.accumulate(group.num_rows for group in groups)]
        rows = share(ends[-1], index, count)
        wanted = [
            at for at, end in enumerate(ends[1:]) if end > rows.start and ends[at] < rows.stop
        ]
        above = ends[min(wanted, default=0)]
        batches = opened.iter_batches(_BATCH, wanted, use_threads=False) if wanted else ()
        found = records(batches, rows.start - above, rows.stop - above)
        return Part(found, len(rows), lambda: rows.start)

    def by_batches(index: int, count: int, top: int) -> Part:
        wanted = share(opened.num_record_batches, index, count)
        with binary.explained(name, form):
            batches = list(map(opened.get_batch, wanted))
        before = functools.cache(lambda: sum(map(len, map(opened.get_batch, range(wanted.start)))))
        return Part(records(batches), sum(map(len, batches)), before)

    with binary.explained(name, form):
        file.seek(0)
        cut: Cut | None = None
        if form == "Parquet":
            # Without these two settings a whole row group is read at once, however large.
            opened = parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
            schema, batches = opened.schema_arrow, opened.iter_batches(_BATCH, use_threads=False)
            cut = by_rows
        elif start == _FILE:
            opened, cut = ipc.open_file(file), by_batches
            schema, batches = opened.schema, map(opened.get_batch, range(opened.num_record_batches))
        else:
            batches = ipc.open_stream(file)
            schema = batches.schema
        types, metadata = {each.name: each.type for each in schema}, schema.metadata or {}

    titles = schema.names
    table = keyed(form, records(batches), "row", cut)
    table.types, table.classes = types, _classes(metadata.get(b"huggingface", b""))
    return table


def weight(name: str, file: IO[bytes], start: bytes) -> int:
    """About how many bytes the rows have when unpacked. 0 for a stream, which has no index."""
    from pyarrow import parquet

    if not start.startswith(_PARQUET):
        return file.seek(0, io.SEEK_END) if start.startswith(_FILE) else 0
    with binary.explained(name, "Parquet"):
        footer = parquet.read_metadata(file)
    groups = map(footer.row_group, range(footer.num_row_groups))
    return max(sum(group.total_byte_size for group in groups), footer.num_rows * _LEAST_ROW)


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
