"""Arrays whose rows differ in length, laid end to end."""

from __future__ import annotations

import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from trainer.text.tokens import spans

# By name, a `Ragged` or a NumPy array. All have the same number of rows.
Arrays = dict[str, Any]
_MOST_ROWS = 16_384  # of a portion


@dataclass(frozen=True, eq=False)
class Ragged:
    values: np.ndarray
    bounds: np.ndarray  # [rows + 1] Row i is values[bounds[i] : bounds[i + 1]].
    names: tuple[str, ...] = ()  # if the values stand for strings: they are places in these

    @classmethod
    def of(cls, values: np.ndarray, counts: Any, names: Sequence[str] = ()) -> Ragged:
        return cls(values, np.append(0, np.cumsum(counts, dtype=np.int64)), tuple(names))

    @classmethod
    def of_bytes(cls, rows: Sequence[bytes]) -> Ragged:
        return cls.of(np.frombuffer(b"".join(rows), np.uint8), list(map(len, rows)))

    @classmethod
    def of_names(cls, rows: Iterable[Sequence[str]]) -> Ragged:
        """For strings that recur, such as labels. They are numbered in order of appearance."""
        places: dict[str, int] = {}
        values, counts = array.array("i"), array.array("q")
        for row in rows:
            values.extend([places.setdefault(name, len(places)) for name in row])
            counts.append(len(row))
        return cls.of(np.array(values, np.int32), counts, list(places))

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __getitem__(self, rows: np.ndarray) -> Ragged:
        first = self.bounds[rows]
        counts = self.bounds[rows + 1] - first
        return Ragged.of(self.values[spans(first, counts)], counts, self.names)

    @property
    def counts(self) -> np.ndarray:
        return np.diff(self.bounds)

    @property
    def owners(self) -> np.ndarray:
        """The row of each value."""
        return np.repeat(np.arange(len(self)), self.counts)

    def row(self, number: int) -> np.ndarray:
        return self.values[self.bounds[number] : self.bounds[number + 1]]

    def named(self, number: int) -> list[str]:
        return [self.names[place] for place in self.row(number).tolist()]


def portions(sizes: np.ndarray, size: int) -> Iterator[np.ndarray]:
    """Runs of rows whose `sizes` add up to about `size`, for a pass that needs little memory."""
    start = 0
    while start < len(sizes):
        ends = np.cumsum(sizes[start : start + _MOST_ROWS])
        stop = start + max(1, int(ends.searchsorted(size, "right")))
        yield np.arange(start, stop)
        start = stop
