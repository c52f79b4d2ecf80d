"""A text file, decoded, whose lines can be read any number of times in bounded memory."""

from __future__ import annotations

import codecs
import functools
import io
import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import IO

import chardet

from trainer.data.table import LONGEST_RECORD, Cut, Part, Record, share
from trainer.errors import UsageError

Lines = Iterable[tuple[int, str]]

UNDECODABLE = "\udcff"  # Stands for bytes that the encoding lacks, so that their row is reported.
HEAD = 1 << 20
_MARKED = ("utf-8-sig", "utf-16", "utf-32")  # chardet's names for files with a byte-order mark
# chardet is seldom above 0.4 on a code page, and is below 0.01 on UTF-8 with a damaged byte.
_LEAST_CONFIDENCE = 0.04
_BLOCK = 1 << 16
_MOST_BLOCKS = 512  # After 32 MB of pure ASCII the file is taken for UTF-8.
_LONG_ASCII = re.compile(rb"([\0-\x7f]{30})[\0-\x7f]+([\0-\x7f]{30})")
_BEYOND_ASCII = re.compile("[^\0-\x7f]")
# In these, the byte 10 may be part of a character, or a line depends on those before it.
_UNCUT = re.compile("utf-(7|16|32)|iso2022|hz|cp(037|273|424|500|875|1026|1140)")

codecs.register_error("trainer.mark", lambda error: (UNDECODABLE, error.end))


class TextFile:
    def __init__(self, name: str, file: IO[bytes], encoding: str | None) -> None:
        self.name, self._file = name, file
        self._counted = (0, 0)  # an offset, and the lines before it
        self.encoding = _encoding(name, file, encoding and _codec(encoding))
        self._newline: str | None = "\n"
        head = next(self.blocks(), "")
        if head.count("\r") > 2 * head.count("\n"):
            self._newline = None  # Only in a file from an old Mac does a lone CR end a line.
            head = next(self.blocks())
        self.head = head
        self.encoding_note = self._encoding_note()

    def blocks(self) -> Iterator[str]:
        with self._from(0) as stream:
            block = stream.read(HEAD).removeprefix("\ufeff")
            while block:
                yield block
                block = stream.read(HEAD)

    def lines(self, start: int = 0) -> Iterator[tuple[int, str]]:
        """Each line from that byte on, and its number. U+2028 and the like are no line ends."""
        with self._from(start) as stream:
            number = 0
            while line := stream.readline(LONGEST_RECORD + 2):
                number += 1
                text = line.rstrip("\r\n")
                if len(text) > LONGEST_RECORD:
                    raise self.too_long(self._lines_before(start) + number)
                yield number, text.removeprefix("\ufeff")  # Joined files have marks inside.

    def cut(
        self,
        parse: Callable[[Lines, int], Iterator[Record]],
        to_record: Callable[[Lines], int | None] = lambda lines: 0,
    ) -> Cut | None:
        """Parts by ranges of bytes, if the file allows.

        `parse` gives the records that start in so many of the lines. `to_record` says after how
        many lines one is sure to start, whatever came before them, or None if it never is.
        """
        is_stored = isinstance(self._file, io.BufferedReader)  # and not compressed
        if (
            not is_stored
            or self._newline is None
            or _UNCUT.match(codecs.lookup(self.encoding).name)
        ):
            return None

        @functools.lru_cache(2)
        def edge(offset: int, size: int, top: int) -> int:
            if offset in (0, size):
                return offset
            start = max(self._after(offset, 1), self._after(0, top))
            lines = to_record(self.lines(start))
            return size if lines is None else self._after(start, lines)

        def part(index: int, count: int, top: int) -> Part:
            size = self._file.seek(0, io.SEEK_END)
            nominal = share(size, index, count)
            start, stop = (edge(offset, size, top) for offset in (nominal.start, nominal.stop))
            assert start <= stop
            lines = self._count(start, stop)
            records = parse(self.lines(start), lines + (start < stop == size))
            records = (record for record in records if start or record.line > top)
            return Part(records, lines, functools.partial(self._lines_before, start))

        return part

    def _after(self, offset: int, lines: int) -> int:
        self._file.seek(offset)
        return offset + sum(map(len, itertools.islice(self._file, lines)))

    def _count(self, start: int, stop: int) -> int:
        """The line ends between two bytes. It does not disturb whoever reads the file."""
        back = self._file.tell()
        self._file.seek(start)
        blocks = (self._file.read(min(HEAD, stop - at)) for at in range(start, stop, HEAD))
        found = sum(block.count(b"\n") for block in blocks)
        self._file.seek(back)
        return found

    def _lines_before(self, offset: int) -> int:
        known, lines = self._counted if self._counted[0] <= offset else (0, 0)
        self._counted = (offset, lines + (self._count(known, offset) if known < offset else 0))
        return self._counted[1]

    def too_long(self, line: int) -> UsageError:
        return UsageError(
            f"{self.name}, line {line}: one record is over the limit of {LONGEST_RECORD:,} "
            "characters. Give each row a line of its own."
        )

    def _encoding_note(self) -> str:
        """Words for the encoding. Unless it is Unicode, with a decoded line to check it by."""
        if self.encoding.startswith("utf"):
            return "" if self.encoding.startswith("utf-8") else f" in {self.encoding}"
        for number, line in self.lines():
            if found := _BEYOND_ASCII.search(line):
                shown = line[max(0, found.start() - 20) :][:60]
                return f" in {self.encoding} (line {number}: {shown!r}; if wrong, give --encoding)"
        return f" in {self.encoding}"

    @contextmanager
    def _from(self, offset: int) -> Iterator[io.TextIOWrapper]:
        self._file.seek(offset)
        stream = io.TextIOWrapper(self._file, self.encoding, "trainer.mark", self._newline)
        try:
            yield stream
        finally:
            if not self._file.closed:
                stream.detach()


def _encoding(name: str, file: IO[bytes], given: str | None) -> str:
    """The encoding that a byte-order mark shows, else the one `given`, else chardet's guess."""
    guess = chardet.detect(_sample(file), compat_names=False, prefer_superset=True)
    encoding = guess["encoding"]
    if given and encoding not in _MARKED:
        return given
    if encoding is None:
        raise UsageError(
            f"{name} is not text, xlsx or Parquet. Save it as JSON Lines or CSV, in UTF-8."
        )
    if guess["confidence"] < _LEAST_CONFIDENCE:
        raise UsageError(
            f"{name} is not valid UTF-8, and its encoding cannot be told. Name it with --encoding, "
            "such as cp1252 or gb18030. If it is UTF-8, --encoding utf-8 lists the damaged lines."
        )
    return encoding


def _sample(file: IO[bytes]) -> bytes:
    """What tells of the encoding. ASCII fits them all, and much of it would outvote the rest."""
    block = file.read(_BLOCK)
    if b"\0" in block:
        return block
    for _ in range(_MOST_BLOCKS):
        if not block.isascii():
            return _LONG_ASCII.sub(rb"\1 \2", block + file.read(_BLOCK))
        block = file.read(_BLOCK)
    return b""  # which chardet takes for UTF-8


def _codec(encoding: str) -> str:
    try:
        b"a".decode(encoding, "ignore")
    except (LookupError, ValueError):
        raise UsageError(
            f"--encoding takes a name such as utf-8, gb18030, big5 or cp1251, not {encoding!r}"
        ) from None
    name = codecs.lookup(encoding).name
    return name + "-le" * (name in ("utf-16", "utf-32"))  # Only used where there is no mark.
