"""The file formats that `predict` writes. The extension of `--output` chooses one."""

from __future__ import annotations

from pathlib import PurePosixPath

from trainer.serving.output.base import JsonLines, Writer
from trainer.serving.output.delimited import Csv, Tsv
from trainer.serving.output.parquet import Parquet
from trainer.serving.output.xlsx import Xlsx

_TABLES: dict[str, type[Writer]] = {".csv": Csv, ".tsv": Tsv, ".xlsx": Xlsx, ".parquet": Parquet}


def writer_for(path: str) -> type[Writer]:
    """Raises if the format's extra is not installed."""
    writer = _TABLES.get(PurePosixPath(path).suffix.lower(), JsonLines)
    writer.require(f"--output {path}")
    return writer
