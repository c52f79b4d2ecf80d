"""Time and memory of loading, auditing and streaming, from 100,000 to 1,000,000 rows.

    python benchmarks/data_scale.py [--rows 100000 1000000]

Rows are 8 to 40 random words of BERT-Tiny's vocabulary, with up to three of 28 labels, in groups
of five. Each stage runs in a process of its own. "Own" is the peak of its private memory;
"resident" adds the pages of the cache that it has mapped, which all ranks of a machine share.
"""

from __future__ import annotations

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from trainer.data import audit, corpus, stream
from trainer.data.settings import DataSettings, ReadSettings
from trainer.machine import hardware
from trainer.models import pretrained
from trainer.tasks.schemas import LabelSet

MODEL = "google/bert_uncased_L-2_H-128_A-2"
STAGES = {
    "first": "read, tokenise, split, audit",
    "again": "the same, from the cache",
    "stream": "stream the rows, as for predict",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--stage", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.stage:
        print(run_stage(*arguments.stage))
        return
    print(f"{hardware.usable_cores()} cores of {hardware.processor_name()}\n")
    print("| Rows | File, MB | Stage | CPU-seconds | Own, MB | Resident, MB |\n" + "|---" * 6 + "|")
    for rows in arguments.rows:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "train.jsonl")
            write_rows(path, rows)
            for stage, title in STAGES.items():
                seconds, own, resident = measure(stage, path)
                size = path.stat().st_size / 1e6
                figures = f"{seconds:.1f} | {own / 1e6:.0f} | {resident / 1e6:.0f}"
                print(f"| {rows:,} | {size:.0f} | {title} | {figures} |", flush=True)


def write_rows(path: Path, rows: int) -> None:
    chance = random.Random(0)
    pieces = pretrained.describe(MODEL).vocabulary.pieces
    words = [piece for piece in pieces if piece.isascii() and piece.isalpha()][:10_000]
    labels = [f"label {number}" for number in range(28)]
    with path.open("w") as file:
        for row in range(rows):
            text = " ".join(chance.choices(words, k=chance.randint(8, 40)))
            chosen = chance.sample(labels, chance.randint(0, 3))
            file.write(json.dumps({"text": text, "labels": chosen, "group": row // 5}) + "\n")


def run_stage(stage: str, path: str) -> float:
    vocabulary = pretrained.describe(MODEL).vocabulary
    start = time.process_time()
    if stage == "stream":
        sum(map(len, stream.chunks(path, ReadSettings(), 1024)))
    else:
        audit.audit(corpus.load(DataSettings(path), ReadSettings(), LabelSet(), vocabulary, 0))
    return time.process_time() - start


def measure(stage: str, path: Path) -> tuple[float, int, int]:
    """CPU-seconds, and the peaks of own and resident bytes, sampled every 5 ms."""
    process = subprocess.Popen(
        [sys.executable, __file__, "--stage", stage, str(path)],
        env=os.environ | {"TRAINER_CACHE": str(path.parent / "cache")},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )
    watched, own, resident = psutil.Process(process.pid), 0, 0
    while process.poll() is None:
        with suppress(psutil.Error):
            memory = watched.memory_info()
            own, resident = max(own, memory.rss - memory.shared), max(resident, memory.rss)
        time.sleep(0.005)
    seconds, errors = process.communicate()
    if process.returncode:
        sys.exit(errors)
    return float(seconds), own, resident


if __name__ == "__main__":
    main()
