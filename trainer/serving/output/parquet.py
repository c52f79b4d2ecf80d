"""Parquet, with a type for each column that fits all of its values."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, BinaryIO

from trainer.machine import packages
from trainer.serving.output.base import Line, Table
from trainer.serving.output.values import as_text


class Parquet(Table):
    @staticmethod
    def require(feature: str) -> None:
        packages.require(feature, "parquet", "pyarrow")

    def write(self, file: BinaryIO, columns: list[str]) -> None:
        import pyarrow as pa
        from pyarrow import parquet

        types = self._types(columns)
        schema = pa.schema([(name, types.get(name, pa.string())) for name in columns])
        with parquet.ParquetWriter(file, schema) as writer:
            for lines in self.chunks:
                table = {
                    name: values if name in types else [_text(value) for value in values]
                    for name, values in _by_column(lines, columns)
                }
                writer.write_table(pa.table(table, schema))

    def _types(self, columns: list[str]) -> dict[str, Any]:
        """The Arrow type of each column that has one. The others are written as text."""
        import pyarrow as pa

        unfit = (pa.ArrowException, OverflowError, ValueError, TypeError)
        types = dict.fromkeys(columns, pa.null())
        kinds: dict[str, set[type]] = {name: set() for name in columns}
        for lines in self.chunks:
            for name, values in _by_column(lines, list(types)):
                kinds[name] |= set(map(type, values)) - {type(None)}
                try:
                    both = [pa.schema([(name, t)]) for t in (types[name], pa.array(values).type)]
                    types[name] = pa.unify_schemas(both, promote_options="permissive")[0].type
                except unfit:
                    del types[name]
        for name in list(types):
            # Arrow would turn True into 1.0 and a time into its date. Parquet has no empty struct.
            mixed = len(kinds[name]) > 1 and kinds[name] != {int, float}
            if mixed or "struct<>" in str(types[name]):
                del types[name]
        for lines in self.chunks:  # A widened type may not hold an earlier value, such as 2**60.
            for name, values in _by_column(lines, list(types)):
                try:
                    pa.array(values, types[name])
                except unfit:
                    del types[name]
        return types


def _by_column(lines: list[Line], columns: list[str]) -> Iterator[tuple[str, list[Any]]]:
    return ((name, [line.get(name) for line in lines]) for name in columns)


def _text(value: Any) -> str | None:
    return None if value is None else as_text(value)
