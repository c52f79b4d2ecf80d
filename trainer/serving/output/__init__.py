"""The file formats that commands write rows in. The extension of `--output` chooses one."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from contextlib import closing
from pathlib import PurePosixPath

from trainer import storage
from trainer.serving.output.base import Format, JsonLines
from trainer.serving.output.block import Block, Line
from trainer.serving.output.delimited import Csv, Tsv
from trainer.serving.output.parquet import Parquet
from trainer.serving.output.xlsx import Xlsx
from trainer.serving.spool import Spool

FORMATS: dict[str, type[Format]] = {
    "jsonl": JsonLines,
    "parquet": Parquet,
    "csv": Csv,
    "tsv": Tsv,
    "xlsx": Xlsx,
}
_ROWS_AT_ONCE = 2048


def format_for(path: str, name: str | None = None) -> Format:
    """That of this `name`, or else the path's. Raises if its extra is not installed."""
    found = FORMATS.get(name or PurePosixPath(path).suffix[1:].lower(), JsonLines)()
    found.require(f"--output {path}")
    return found


def write(path: str, records: Iterable[Line], quotes: Iterable[str] = ()) -> None:
    """Store plain records. The file is no more readable than those that it `quotes`."""
    form, rest = format_for(path), iter(records)
    with closing(Spool(f"the rows for {path}")) as chunks, storage.writing(path, quotes) as file:
        while lines := list(itertools.islice(rest, _ROWS_AT_ONCE)):
            chunks.add(form.encode(Block(lines)))
        form.write(file, chunks)
