"""Rows a CPU-second that are read from each format, beside Arrow's own readers.

    python benchmarks/reading.py [--rows 200000]

Rows have an id, 5 to 15 words (one row in ten with a comma) and one of 77 labels. "Predict" reads
pieces of 4 MB without labels, and "train" the whole file with them. "Arrow" only parses the file
and turns its columns into Python's values, which the tokenizer needs. It checks nothing.
"""

from __future__ import annotations

import argparse
import csv
import json
import random
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.json
from pyarrow import parquet

from trainer.data import pieces, sources
from trainer.data.rows import Findings, read_rows
from trainer.data.settings import ReadSettings
from trainer.tasks.schemas import OneLabel

ARROW = {"csv": pa.csv.read_csv, "jsonl": pa.json.read_json, "parquet": parquet.read_table}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=200_000)
    rows = parser.parse_args().rows
    print("| Format | Predict | Train | Arrow |\n" + "|---" * 4 + "|")
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder), rows)
        for form in ARROW:
            rates = (rate(read, f"{folder}/rows.{form}", rows) for read in (predict, train, arrow))
            print(f"| {form} | {' | '.join(f'{each:,.0f}' for each in rates)} |", flush=True)


def write(folder: Path, count: int) -> None:
    chance = random.Random(0)
    words = ["".join(chance.choices("abcdefghij", k=chance.randint(2, 8))) for _ in range(9999)]
    rows = [
        {
            "id": f"r{number}",
            "text": "yes, " * (number % 10 == 0) + " ".join(chance.sample(words, 5 + number % 11)),
            "label": f"label {chance.randrange(77)}",
        }
        for number in range(count)
    ]
    with (folder / "rows.csv").open("w", newline="") as file:
        csv.writer(file).writerows([rows[0].keys(), *(row.values() for row in rows)])
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    parquet.write_table(pa.Table.from_pylist(rows), folder / "rows.parquet")


def rate(read: Callable[[str], int], path: str, rows: int) -> float:
    """The best of three."""
    seconds = []
    for _ in range(3):
        start = time.process_time()
        assert read(path) == rows
        seconds.append(time.process_time() - start)
    return rows / min(seconds)


def predict(path: str) -> int:
    with pieces.Reading(ReadSettings(), OneLabel().unlabelled(), keep_empty=True) as reading:
        cut = pieces.cut(sources.find(path), 4 << 20)
        return sum(1 for piece in cut for _ in reading.rows(piece, Findings()))


def train(path: str) -> int:
    return sum(1 for _ in read_rows(sources.find(path), ReadSettings(), OneLabel(), Findings()))


def arrow(path: str) -> int:
    columns = ARROW[path.rpartition(".")[2]](path).to_pydict()
    return len(columns["text"])


if __name__ == "__main__":
    main()
