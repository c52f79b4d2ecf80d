"""Write the caller's data to a file, which is then read by the same rules as any other.

Equal data gives equal bytes, since that is how a run knows its data again when it resumes.
"""

from __future__ import annotations

import datetime
import decimal
import json
import os
import sys
import uuid
from collections.abc import Iterable, Mapping, Set
from pathlib import Path, PurePath
from typing import Any

from trainer.errors import UsageError
from trainer.storage import disk

_ROWS = ("train", "dev", "test", "unlabelled", "corpus", "data")
_NAMES = ("labels", "label_names")
_AS_TEXT = (datetime.date, datetime.time, datetime.timedelta, decimal.Decimal, uuid.UUID, PurePath)
_KINDS = "a path, a list of records, a DataFrame or a Hugging Face dataset"


def holds_data(name: str, value: Any) -> bool:
    """Whether this argument is data itself, and not a path or another setting."""
    return name in (*_ROWS, *_NAMES) and not isinstance(value, str | os.PathLike)


def write(name: str, data: Any, file: Path) -> None:
    with disk.filling(str(file.parent)):
        if name in _NAMES:
            file.write_text(_lines(name, data), encoding="utf-8")
        elif _is(data, "datasets", "Dataset", "IterableDataset") and data.features:
            _write_dataset(data, file)
        else:
            with file.open("w") as sink:
                for number, row in enumerate(_rows(name, data)):
                    sink.write(json.dumps(_record(f"{name}[{number}]", row)) + "\n")


def _is(value: Any, library: str, *classes: str) -> bool:
    """Like isinstance, without importing a library that the caller does not use."""
    module = sys.modules.get(library)
    return any(isinstance(value, getattr(module, name, ())) for name in classes)


def _lines(name: str, data: Any) -> str:
    if isinstance(data, Mapping | Set | bytes) or not isinstance(data, Iterable):
        raise TypeError(f"{name} takes a path or a list of names, not a {type(data).__name__}")
    lines = [str(item) for item in data]
    if broken := [line for line in lines if not line.strip() or "\n" in line or "\r" in line]:
        raise UsageError(f"{name} has {broken[0]!r}. A name must be one line of text.")
    return "".join(f"{line}\n" for line in lines)


def _write_dataset(dataset: Any, file: Path) -> None:
    """As Parquet, whose metadata keeps the names of each ClassLabel."""
    from pyarrow import parquet

    schema = dataset.features.arrow_schema
    with parquet.ParquetWriter(file, schema) as writer:
        for batch in dataset.with_format("arrow").iter(batch_size=10_000):
            # The bytes must not depend on how the dataset happens to be chunked in memory.
            writer.write_table(batch.select(schema.names).cast(schema).combine_chunks())


def _rows(name: str, data: Any) -> Iterable[Any]:
    if _is(data, "pandas", "DataFrame"):
        if data.columns.has_duplicates:
            twice = data.columns[data.columns.duplicated()][0]
            raise UsageError(f"{name} has two columns named {twice!r}. Rename or drop one.")
        return data.to_dict("records")
    if _is(data, "polars", "DataFrame"):
        return data.iter_rows(named=True)
    if _is(data, "pyarrow", "Table"):
        return data.to_pylist()
    if _is(data, "datasets", "DatasetDict", "IterableDatasetDict"):
        splits = " or ".join(f"dataset[{split!r}]" for split in data)
        raise TypeError(f"{name} takes one split of a dataset. Pass {splits}.")
    # Other libraries' frames also iterate over their column names.
    is_frame = hasattr(type(data), "columns")
    if is_frame or isinstance(data, Mapping | Set | bytes) or not isinstance(data, Iterable):
        raise TypeError(f"{name} takes {_KINDS}, not a {type(data).__name__}")
    return data


def _record(where: str, row: Any) -> dict[str, Any]:
    if isinstance(row, str):
        return {"text": row}
    if not isinstance(row, Mapping):
        raise TypeError(
            f'{where} is a {type(row).__name__}, not a record such as {{"text": "…", "label": "…"}}'
        )
    return {str(key): _plain(f"{where}[{key!r}]", value) for key, value in row.items()}


def _plain(where: str, value: Any) -> Any:
    """The value as JSON can hold it. Every kind of missing value becomes null."""
    if isinstance(value, float) and value != value:
        return None
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Mapping):
        return _record(where, value)
    if isinstance(value, list | tuple | Set):
        items = [_plain(where, item) for item in value]
        return sorted(items, key=repr) if isinstance(value, Set) else items
    if type(value).__name__ in ("NAType", "NaTType"):  # pandas
        return None
    if isinstance(value, _AS_TEXT):
        return str(value)
    if hasattr(value, "tolist") and type(listed := value.tolist()) is not type(value):
        return _plain(where, listed)  # NumPy and PyTorch
    raise TypeError(
        f"{where} is a {type(value).__name__}, which is neither text, a number nor a list. "
        "Convert that column, or leave it out."
    )
