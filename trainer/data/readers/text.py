"""A text file, decoded, whose lines can be read any number of times in bounded memory."""

from __future__ import annotations

import codecs
import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from trainer.data.readers import encodings
from trainer.data.readers.records import LONGEST_RECORD
from trainer.errors import UsageError

UNDECODABLE = "\udcff"  # Stands for bytes that the encoding lacks, so that their row is reported.
HEAD = 1 << 20

codecs.register_error("trainer.mark", lambda error: (UNDECODABLE, error.end))


class TextFile:
    def __init__(self, name: str, file: IO[bytes], encoding: str | None) -> None:
        self.name, self._file = name, file
        self.encoding = encodings.choose(name, file, encoding)
        self._newline: str | None = "\n"
        head = next(self.blocks(), "")
        if head.count("\r") > 2 * head.count("\n"):
            self._newline = None  # Only in a file from an old Mac does a lone CR end a line.
            head = next(self.blocks())
        self.head = head

    def blocks(self) -> Iterator[str]:
        with self._from_start() as stream:
            block = stream.read(HEAD).removeprefix("\ufeff")
            while block:
                yield block
                block = stream.read(HEAD)

    def lines(self) -> Iterator[tuple[int, str]]:
        """Each line with its number. U+2028 and the like are text, not line ends."""
        with self._from_start() as stream:
            number = 0
            while line := stream.readline(LONGEST_RECORD + 2):
                number += 1
                text = line.rstrip("\r\n")
                if len(text) > LONGEST_RECORD:
                    raise self.too_long(number)
                yield number, text.removeprefix("\ufeff")  # Joined files have marks inside.

    def too_long(self, line: int) -> UsageError:
        return UsageError(
            f"{self.name}, line {line}: one record is over the limit of {LONGEST_RECORD:,} "
            "characters. Give each row a line of its own."
        )

    @contextmanager
    def _from_start(self) -> Iterator[io.TextIOWrapper]:
        self._file.seek(0)
        stream = io.TextIOWrapper(self._file, self.encoding, "trainer.mark", self._newline)
        try:
            yield stream
        finally:
            if not self._file.closed:
                stream.detach()
