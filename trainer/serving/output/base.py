"""What every format's writer does, and JSON Lines."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, BinaryIO

from trainer.serving.output import values
from trainer.serving.spool import Spool

Line = dict[str, Any]  # one row of the output, by column


class Writer(ABC):
    FLAT = False  # whether a map, such as `scores`, becomes a column for each of its keys

    def __init__(self, data: str) -> None:
        self.data = data  # the input's path, for messages

    @staticmethod  # noqa: B027
    def require(feature: str) -> None:
        """Raise if a package that the format needs is missing."""

    def check(self, line: Line, number: int) -> None:  # noqa: B027
        """Raise if the format cannot hold these values as its row `number`, from 1."""

    @abstractmethod
    def add(self, file: BinaryIO, lines: list[Line]) -> None:
        """Take the next rows."""

    def finish(self, file: BinaryIO, first_columns: Line) -> None:  # noqa: B027
        """Complete the file. A table starts with `first_columns`, and the others follow."""

    def close(self) -> None:  # noqa: B027
        """Remove any temporary file."""


class JsonLines(Writer):
    def add(self, file: BinaryIO, lines: list[Line]) -> None:
        for line in lines:
            file.write(values.as_json(line).encode(errors="backslashreplace") + b"\n")


class Table(Writer):
    """Puts all rows aside first, because the last one may bring a new column or another type."""

    FLAT = True

    def __init__(self, data: str) -> None:
        super().__init__(data)
        self.chunks = Spool("the predictions")
        self._columns: Line = {}
        self._count = 0

    def add(self, file: BinaryIO, lines: list[Line]) -> None:
        for line in lines:
            self._count += 1
            self.check(line, self._count)
            self._columns |= dict.fromkeys(line)
        self.chunks.add(lines)

    def finish(self, file: BinaryIO, first_columns: Line) -> None:
        self.write(file, dict(first_columns) | self._columns | dict(first_columns))

    def close(self) -> None:
        self.chunks.close()

    @abstractmethod
    def write(self, file: BinaryIO, columns: Line) -> None:
        """Write the header and all of `chunks`. `columns` has any types that the input declared."""
