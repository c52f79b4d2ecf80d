"""The predictions for many rows as columns, which cost far less than a dict for each row."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

Record = dict[str, Any]


class Highest(list[dict[str, float]]):
    """A column that maps other labels to numbers in each row."""


@dataclass(frozen=True)
class Scores:
    """A column that maps labels to numbers in each row."""

    labels: Sequence[str]
    values: np.ndarray  # float32 [rows, labels]

    def __len__(self) -> int:
        return len(self.values)

    def __iter__(self) -> Iterator[dict[str, float]]:
        return (dict(zip(self.labels, row, strict=True)) for row in short(self.values).tolist())

    def __getitem__(self, rows: slice) -> Scores:
        return Scores(self.labels, self.values[rows])

    def top(self, count: int) -> Highest:
        """Each row's highest scores, in falling order. Of equal ones, the earlier label wins."""
        places = np.argsort(-self.values, axis=1, kind="stable")[:, :count]
        names = np.array(self.labels, object)[places].tolist()
        values = short(np.take_along_axis(self.values, places, 1)).tolist()
        return Highest(dict(zip(*row, strict=True)) for row in zip(names, values, strict=True))


class Predictions(Sequence[Record]):
    """Reads as the list of records that `predict` writes, each with a value from every column.

    A float32 matrix is a column of vectors.
    """

    def __init__(self, columns: Mapping[str, Sequence[Any] | np.ndarray | Scores]) -> None:
        self.columns: dict[str, Any] = {
            name: column.tolist() if isinstance(column, np.ndarray) and column.ndim == 1 else column
            for name, column in columns.items()
        }

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def __iter__(self) -> Iterator[Record]:
        columns = self.columns.values()
        lists = (short(each).tolist() if isinstance(each, np.ndarray) else each for each in columns)
        rows = zip(*lists, strict=True)
        return (dict(zip(self.columns, row, strict=True)) for row in rows)

    def __getitem__(self, at: Any) -> Any:
        if isinstance(at, slice):
            return Predictions({name: column[at] for name, column in self.columns.items()})
        row = range(len(self))[at]
        return next(iter(self[row : row + 1]))


def short(values: np.ndarray) -> np.ndarray:
    """As float64, with no more digits than float32 holds: 0.1, and not 0.10000000149."""
    import pyarrow as pa

    # By buffers, since Arrow's own conversions import pandas.
    data = pa.py_buffer(np.ascontiguousarray(values, np.float32))
    printed = pa.Array.from_buffers(pa.float32(), values.size, [None, data]).cast(pa.string())
    numbers = printed.cast(pa.float64()).buffers()[1]
    return np.frombuffer(numbers, count=values.size).reshape(values.shape)
