"""Parquet. A column has the type that the input declared, or else one that fits all its values.

Any block may be the first with a column, or with another type. So each is typed alone, and the few
that differ from the whole are converted when that is known: the blocks of a file, and then the
files of a folder.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from trainer import storage
from trainer.serving.output.base import Format
from trainer.serving.output.block import Block, merged
from trainer.serving.output.values import as_text
from trainer.tasks.predictions import Highest

if TYPE_CHECKING:
    from trainer.distributed.ranks import Ranks

_UNFIT = (pa.ArrowException, OverflowError, ValueError, TypeError)


class Parquet(Format):
    SUFFIX = ".parquet"

    def encode(self, block: Block) -> pa.Table:
        columns, declared = block.columns()
        return pa.table({name: _typed(each, declared.get(name)) for name, each in columns.items()})

    def write(self, file: BinaryIO, chunks: Iterable[pa.Table]) -> None:
        schemas = _distinct(table.schema for table in chunks)
        schema = _widest(schemas)
        if len(schemas) > 1:
            schema = _with_text(schema, _unfit(chunks, schema))
        _write(file, chunks, schema)

    def align(self, parts: list[str], ranks: Ranks) -> None:
        mine = ranks.together(lambda: {p: _schema(p) for p in parts[ranks.rank :: ranks.size]})
        schema = _widest(
            _distinct(s for own in ranks.gather(_distinct(mine.values())) for s in own)
        )

        def odd() -> list[str]:
            return [part for part, own in mine.items() if own != schema]

        def rewrite() -> None:
            for part in odd():
                with storage.writing(part) as file:
                    _write(file, _tables(part), schema)

        unfit = ranks.together(lambda: _unfit((t for p in odd() for t in _tables(p)), schema))
        schema = _with_text(schema, set().union(*ranks.gather(unfit)))
        ranks.together(rewrite)


def _typed(values: Any, declared: pa.DataType | None) -> pa.Array:
    if isinstance(values, np.ndarray):
        flat = pa.array(values.ravel())
        return (
            flat if values.ndim == 1 else pa.FixedSizeListArray.from_arrays(flat, values.shape[1])
        )
    if isinstance(values, Highest):
        declared = pa.map_(pa.string(), pa.float64())
    if declared is not None:
        if pa.types.is_timestamp(declared):  # One with nanoseconds was read as text.
            values = [pa.scalar(value).cast(declared) for value in values]
        return pa.array(values, declared)
    # Arrow would turn True into 1.0 and a time into its date. Parquet has no empty struct.
    kinds = set(map(type, values)) - {type(None)}
    if len(kinds) < 2 or kinds == {int, float}:
        for kind in (None, pa.uint64()) if kinds == {int} else (None,):
            with suppress(*_UNFIT):
                if "struct<>" not in str((array := pa.array(values, kind)).type):
                    return array
    return _text(values)


def _text(values: list[Any]) -> pa.Array:
    return pa.array([None if value is None else as_text(value) for value in values], pa.string())


def _distinct(schemas: Iterable[pa.Schema]) -> list[pa.Schema]:
    return list(dict.fromkeys(schemas))


def _widest(schemas: list[pa.Schema]) -> pa.Schema:
    """For each column, the type that should hold all the others. Text holds anything."""

    def widest(name: str) -> pa.DataType:
        own = [pa.schema([each.field(name)]) for each in schemas if each.get_field_index(name) >= 0]
        with suppress(*_UNFIT):
            kind = pa.unify_schemas(own, promote_options="permissive")[0].type
            is_unsigned = kind == pa.int64() and any(each[0].type == pa.uint64() for each in own)
            return pa.uint64() if is_unsigned else kind
        return pa.string()

    return pa.schema([(name, widest(name)) for name in merged(each.names for each in schemas)])


def _unfit(tables: Iterable[pa.Table], schema: pa.Schema) -> set[str]:
    """The columns with a value that their wider type cannot hold, as a float cannot 2**60 + 1."""
    names = set()
    for table in tables:
        for name in table.column_names:
            try:
                _converted(table, schema.field(name))
            except _UNFIT:
                names.add(name)
    return names


def _with_text(schema: pa.Schema, names: set[str]) -> pa.Schema:
    return pa.schema([f.with_type(pa.string()) if f.name in names else f for f in schema])


def _converted(table: pa.Table, field: pa.Field) -> pa.Array | pa.ChunkedArray:
    if table.schema.get_field_index(field.name) < 0:
        return pa.nulls(len(table), field.type)
    column = table[field.name]
    if column.type == field.type:
        return column
    values = column.to_pylist()
    return _text(values) if field.type == pa.string() else pa.array(values, field.type)


def _write(file: BinaryIO, tables: Iterable[pa.Table], schema: pa.Schema) -> None:
    texts = [field.name for field in schema if field.type == pa.string()]  # Scores do not recur.
    with parquet.ParquetWriter(file, schema, use_dictionary=texts) as writer:
        for table in tables:
            if table.schema != schema:
                table = pa.table([_converted(table, field) for field in schema], schema=schema)
            writer.write_table(table)


def _schema(path: str) -> pa.Schema:
    with storage.opened(path) as file:
        return parquet.read_schema(file)


def _tables(path: str) -> Iterator[pa.Table]:
    with storage.opened(path) as file:
        reader = parquet.ParquetFile(file)
        yield from map(reader.read_row_group, range(reader.num_row_groups))
