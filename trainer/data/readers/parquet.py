"""Parquet, a batch of rows at a time."""

from __future__ import annotations

from collections.abc import Iterator
from typing import IO

from trainer.data.readers import extras
from trainer.data.readers.records import Record, Table, keyed


def read(name: str, file: IO[bytes]) -> Table:
    return keyed("Parquet", _records(name, extras.seekable(file)), unit="row")


def _records(name: str, file: IO[bytes]) -> Iterator[Record]:
    parquet = extras.library("pyarrow.parquet", "parquet", name)
    with extras.explained(name, "Parquet"):
        # Without these two settings a whole row group is read at once, however large.
        opened = parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
        batches = opened.iter_batches(batch_size=512, use_threads=False)
        rows = (row for batch in batches for row in batch.to_pylist())
        for number, row in enumerate(rows, 1):
            yield Record(number, row)
