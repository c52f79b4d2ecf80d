"""Parquet. A column has the type that the input declared, or else one that fits all its values."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, BinaryIO

from trainer.serving.output.base import Line, Table
from trainer.serving.output.values import as_text


class Parquet(Table):
    def write(self, file: BinaryIO, columns: Line) -> None:
        import pyarrow as pa
        from pyarrow import parquet

        def array(values: list[Any], kind: Any) -> Any:
            if kind is None:
                return pa.array([None if v is None else as_text(v) for v in values], pa.string())
            if pa.types.is_timestamp(kind):  # One with nanoseconds was read as text.
                values = [pa.scalar(value).cast(kind) for value in values]
            return pa.array(values, kind)

        types = self._types([name for name, declared in columns.items() if declared is None])
        types = {name: types.get(name, declared) for name, declared in columns.items()}
        schema = pa.schema(
            [(name, pa.string() if kind is None else kind) for name, kind in types.items()]
        )
        with parquet.ParquetWriter(file, schema) as writer:
            for lines in self.chunks:
                arrays = [array(cells, types[name]) for name, cells in _by_column(lines, types)]
                writer.write_table(pa.table(arrays, schema=schema))

    def _types(self, columns: list[str]) -> Line:
        """The Arrow type of each column that has one. The others are written as text."""
        import pyarrow as pa

        unfit = (pa.ArrowException, OverflowError, ValueError, TypeError)
        types = dict.fromkeys(columns, pa.null())
        kinds: dict[str, set[type]] = {name: set() for name in columns}
        for lines in self.chunks:
            for name, values in _by_column(lines, kinds):
                kinds[name] |= set(map(type, values)) - {type(None)}
                before, types[name] = types[name], None
                with suppress(*unfit):
                    both = [pa.schema([(name, kind)]) for kind in (before, pa.array(values).type)]
                    types[name] = pa.unify_schemas(both, promote_options="permissive")[0].type
        for name, found in kinds.items():
            # Arrow would turn True into 1.0 and a time into its date. Parquet has no empty struct.
            if (len(found) > 1 and found != {int, float}) or "struct<>" in str(types[name]):
                types[name] = None
            elif found == {int} and types[name] is None:
                types[name] = pa.uint64()
        for lines in self.chunks:  # A widened type may not hold an earlier value, such as 2**60.
            for name, values in _by_column(
                lines, {n: t for n, t in types.items() if t is not None}
            ):
                try:
                    pa.array(values, types[name])
                except unfit:
                    types[name] = None
        return types


def _by_column(lines: list[Line], columns: Line) -> Iterator[tuple[str, list[Any]]]:
    return ((name, [line.get(name) for line in lines]) for name in columns)
