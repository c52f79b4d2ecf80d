"""From a source to its table: a reader for its format, then an adapter for its layout, if any.

The content picks both, never the extension.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from trainer.data.layouts import beir, conll, exports, squad, texts
from trainer.data.readers import arrow, delimited, json_values, xlsx
from trainer.data.readers.text import TextFile
from trainer.data.settings import ReadSettings
from trainer.data.sources import Source
from trainer.data.table import Table
from trainer.errors import UsageError

_UNREADABLE = {
    b"\xd0\xcf\x11\xe0": "an old or password-protected Office file. Save it as plain xlsx or CSV",
    b"%PDF-": "a PDF. Save its text as CSV or JSON Lines",
}


@contextmanager
def open_table(
    source: Source, read: ReadSettings, labelled: bool, by_word: bool = False
) -> Iterator[Table]:
    """`labelled` rules out plain text. Only with `by_word` may a line be a word."""
    if source.texts:
        yield texts.class_folders(source, read.encoding)
        return
    with source.open() as file:
        table = _as_saved(source, file, read, labelled, by_word)
        if source.corpus:
            table = beir.pairs(source, table, read.encoding)
        table = squad.questions(exports.flattened(texts.with_partition(table, source)))
        yield conll.sentences_of_rows(table) if by_word else table


def _as_saved(
    source: Source, file: IO[bytes], read: ReadSettings, labelled: bool, by_word: bool
) -> Table:
    start = file.read(8)
    file.seek(0)
    for magic, what in _UNREADABLE.items():
        if start.startswith(magic):
            raise UsageError(f"{source.name} is {what}.")
    if start.startswith(xlsx.MAGIC):
        return xlsx.read(source.name, file, read)
    if start.startswith(arrow.MAGIC):
        return arrow.read(source.name, file, start)
    text, split = TextFile(source.name, file, read.encoding), read.delimiter is not None
    if read.documents:
        table = texts.document(source, text)
    elif not split and not read.conll and json_values.is_json(text.head):
        table = json_values.read(text)
    elif not split and texts.is_fasttext(text.head):
        table = texts.fasttext(text)
    elif by_word and (words := conll.read(text, read, labelled)):
        table = words
    elif by_word and not labelled and texts.is_document(source, text, read):
        table = texts.document(source, text)
    else:
        table = delimited.read(text, read, labelled)
    table.form += text.encoding_note
    return table
