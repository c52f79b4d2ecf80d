"""CSV and TSV that are safe to open in a spreadsheet."""

from __future__ import annotations

import codecs
import csv
import re
from collections.abc import Iterable
from typing import Any, BinaryIO

from trainer import console
from trainer.serving.output.base import Sheet
from trainer.serving.output.block import Columns, merged
from trainer.serving.output.values import as_text

_FORMULA = re.compile(r"\s*[=+\-@].", re.DOTALL)
_NUMBER = re.compile(r"\s*[+-](\d+([.,]\d+)*|\.\d+)([eE][+-]?\d+)?%?\s*")


class Csv(Sheet):
    DELIMITER = ","

    def write(self, file: BinaryIO, chunks: Iterable[Columns]) -> None:
        header, escaped = merged(chunks), 0

        def cell(value: Any) -> str:
            nonlocal escaped
            text = as_text(value)
            if _FORMULA.match(text) and not _NUMBER.fullmatch(text):
                escaped += 1
                return f"'{text}"
            return text

        # Without a byte-order mark, Excel reads the file in the system's code page.
        writer = csv.writer(codecs.getwriter("utf-8-sig")(file), delimiter=self.DELIMITER)
        writer.writerow(map(cell, header))
        writer.writerows(self.rows(chunks, header, cell))
        if escaped:
            console.warn(
                f"put an apostrophe before {console.count(escaped, 'text')} that a spreadsheet "
                "would run as a formula. In .xlsx, .parquet and .jsonl, such texts stay unchanged."
            )


class Tsv(Csv):
    DELIMITER = "\t"
