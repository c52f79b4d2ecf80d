"""What every format does, and the two that are simply their rows end to end."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np

from trainer.serving.output import values
from trainer.serving.output.block import Block, Columns, Line
from trainer.tasks.predictions import Predictions

if TYPE_CHECKING:
    from trainer.distributed.ranks import Ranks

VECTOR = "embedding"  # the column that `embed` writes


class Format(ABC):
    """Blocks are encoded where they are computed. A file, or a part, is written from those."""

    SUFFIX: str  # of its parts, if a folder can hold it
    HAS_LIMITS = False  # whether `check` may raise

    def require(self, feature: str) -> None:  # noqa: B027
        """Raise if a package that the format needs is missing."""

    def check(self, line: Line, number: int, data: str) -> None:  # noqa: B027
        """Raise if the format cannot hold these values of `data` as its row `number`, from 1."""

    @abstractmethod
    def encode(self, block: Block) -> Any: ...

    @abstractmethod
    def write(self, file: BinaryIO, chunks: Iterable[Any]) -> None:
        """`chunks` come from `encode`, and can be read more than once."""

    def align(self, parts: list[str], ranks: Ranks) -> None:  # noqa: B027
        """Make the finished parts of a folder read as one table. Every rank calls it."""


class JsonLines(Format):
    SUFFIX = ".jsonl"

    def encode(self, block: Block) -> bytes:
        text = "".join([values.as_json(line) + "\n" for line in block.lines()])
        return text.encode(errors="backslashreplace")

    def write(self, file: BinaryIO, chunks: Iterable[bytes]) -> None:
        file.writelines(chunks)


class Npy(Format):
    def __init__(self, width: int) -> None:
        self._width = width

    def encode(self, block: Block) -> bytes:
        assert isinstance(block.predicted, Predictions)
        return block.predicted.columns[VECTOR].astype("<f4", copy=False).tobytes()

    def write(self, file: BinaryIO, chunks: Iterable[bytes]) -> None:
        def start(rows: int) -> None:
            header = {"descr": "<f4", "fortran_order": False, "shape": (rows, self._width)}
            file.seek(0)
            np.lib.format.write_array_header_1_0(file, header)

        start(0)  # NumPy leaves room there for any number of rows.
        start(sum(map(file.write, chunks)) // (4 * self._width))


class Sheet(Format):
    """Rows of cells under a header. The last block may still bring a new column."""

    def encode(self, block: Block) -> Columns:
        return block.columns()[0]

    def rows(
        self, chunks: Iterable[Columns], header: list[str], cell: Callable[[Any], Any]
    ) -> Iterator[tuple[Any, ...]]:
        """Each value goes through `cell`, unless it is a score."""
        for chunk in chunks:
            absent = [None] * max(map(len, chunk.values()), default=0)
            columns = (chunk.get(name, absent) for name in header)
            cells = [c.tolist() if isinstance(c, np.ndarray) else map(cell, c) for c in columns]
            yield from zip(*cells, strict=True)
