"""One reader for each kind of file. The content picks the reader, never the extension."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from trainer.data.readers import (
    conll,
    delimited,
    exports,
    json_values,
    labelled_texts,
    parquet,
    squad,
    word_rows,
    xlsx,
)
from trainer.data.readers.records import Record, Table
from trainer.data.readers.text import TextFile
from trainer.data.settings import ReadSettings
from trainer.data.sources import Source
from trainer.errors import UsageError

_UNREADABLE = {
    b"\xd0\xcf\x11\xe0": "an old or password-protected Office file. Save it as plain xlsx or CSV",
    b"%PDF-": "a PDF. Save its text as CSV or JSON Lines",
    b"\x28\xb5\x2f\xfd": "compressed with zstd. Unpack it, or use gzip",
    b"ARROW1": "an Arrow file. Save it as Parquet",
}


@contextmanager
def open_table(
    source: Source, read: ReadSettings, labelled: bool, by_word: bool = False
) -> Iterator[Table]:
    """Open a file with the reader for its content. `labelled` rules out plain text.

    Only with `by_word` may a file be taken for CoNLL columns.
    """

    def reread() -> Iterator[Record]:
        with open_table(source, read, labelled, by_word) as again:
            yield from again.records

    with _as_saved(source, read, labelled, by_word) as table:
        table = squad.flattened(exports.flattened(table))
        table = exports.with_paths(table, [path for _, path in read.columns])
        table = word_rows.grouped(table) if by_word else table
        table.read, table.reread = read, reread
        yield table


@contextmanager
def _as_saved(source: Source, read: ReadSettings, labelled: bool, by_word: bool) -> Iterator[Table]:
    if source.members:
        yield labelled_texts.folders(source, read.encoding)
        return
    with source.open() as file:
        start = file.read(8)
        file.seek(0)
        for magic, what in _UNREADABLE.items():
            if start.startswith(magic):
                raise UsageError(f"{source.name} is {what}.")
        if start.startswith(b"PK\x03\x04"):
            yield xlsx.read(source.name, file, read)
        elif start.startswith((b"PAR1\x15", b"PAR1\x00")):
            yield parquet.read(source.name, file)
        else:
            text = TextFile(source.name, file, read.encoding)
            if read.delimiter is None and not read.conll and json_values.is_json(text.head):
                table = json_values.read(text)
            elif read.delimiter is None and labelled_texts.is_fasttext(text.head):
                table = labelled_texts.fasttext(text)
            else:
                words = conll.read(text, read, labelled) if by_word else None
                table = words or delimited.read(text, read, labelled)
            table.form += text.encoding_note
            yield table
