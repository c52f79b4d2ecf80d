"""`trainer prepare` at scale, with a kill, and the start of a run on its folder.

    python -m benchmarks.prepared [--rows 1000000] [--ranks 2] [--words 8] [--s3]

Rows are about `--words` random words of BERT-Tiny's vocabulary, sorted by their 77 labels. With
`--s3`, the rows and the folder are on the tests' own S3 server. The first job is killed once a
third of the shards are there, and a second one finishes. Then a run starts with an empty cache, and
is stopped after its first step. CPU-seconds are those of all a job's processes, without the server.
"""

from __future__ import annotations

import argparse
import math
import os
import shutil
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import psutil

from tests import runs, support
from tests.s3_server import S3Server
from trainer import storage
from trainer.models import pretrained
from trainer.training.sharding import PIECE

MODEL = "google/bert_uncased_L-2_H-128_A-2"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--words", type=int, default=8)
    parser.add_argument("--s3", action="store_true")
    given = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        write_rows(file := folder / "rows.csv", given.rows, given.words)
        data, out, size = str(file), str(folder / "prepared"), file.stat().st_size
        if given.s3:
            server = stack.enter_context(S3Server(support.program("weed")))
            os.environ.update(server.environment(), AWS_EC2_METADATA_DISABLED="true")
            data, out = (f"{(bucket := server.new_bucket())}/rows.csv", f"{bucket}/prepared")
            storage.upload(file, data)
        print(f"{given.rows:,} rows, {size / 1e6:,.0f} MB, {given.ranks} ranks\n")
        print(
            "| Job | CPU-seconds | Wall seconds | Own MB of a rank | Cache, MB |\n"
            + "|---" * 5
            + "|"
        )
        command = ["prepare", "--train", data, "--model", MODEL, "--output", out]
        command += ["--dev-fraction", str(10_000 / max(given.rows, 100_000))]
        ranks, third = given.ranks if given.ranks > 1 else None, math.ceil(size / PIECE / 3)
        measure("prepare, killed", folder, command, ranks, lambda _: _shards(out) >= third)
        measure("prepare, going on", folder, command, ranks, lambda _: False)
        command = ["--train", out, "--model", MODEL, "--output", str(folder / "run"), "--no-xla"]
        command += ["--kernels", "plain", "--log-every", "1"]  # So nothing is compiled.
        measure("train, to step 1", folder, command, None, lambda log: "step 1/" in log)


def write_rows(path: Path, rows: int, words: int) -> None:
    chance, pieces = np.random.default_rng(0), pretrained.describe(MODEL).vocabulary.pieces
    known = np.array(
        [each for each in pieces if each.isascii() and each.isalpha()][:10_000], object
    )
    with path.open("w") as file:
        file.write("text,label\n")
        for start in range(0, rows, 100_000):
            texts = chance.choice(known, (min(100_000, rows - start), words)).tolist()
            numbered = enumerate(texts, start)
            file.writelines(f"{' '.join(text)},c{n * 77 // rows}\n" for n, text in numbered)


def measure(
    title: str, folder: Path, command: list[str], ranks: int | None, stop: Callable[[str], bool]
) -> None:
    """Run a job until it ends or `stop`, which is given its log, says so."""
    os.environ["TRAINER_CACHE"] = str(cache := folder / "cache")
    shutil.rmtree(cache, ignore_errors=True)
    seconds, own, began = dict[int, float](), 0, time.monotonic()
    with runs.Launched(folder / "log", *command, ranks=ranks) as job:
        while job.process.poll() is None:
            for process in (psutil.Process(job.process.pid), *job.family()):
                with suppress(psutil.Error):
                    seconds[process.pid], memory = (
                        sum(process.cpu_times()[:2]),
                        process.memory_info(),
                    )
                    own = max(own, memory.rss - memory.shared)
            if stop(job.said):
                break
            time.sleep(0.2)
        if job.process.poll():
            raise SystemExit(job.said)
    kept = sum(file.stat().st_size for file in cache.glob("pages/*"))
    figures = sum(seconds.values()), time.monotonic() - began, own / 1e6, kept / 1e6
    print(f"| {title} | {' | '.join(f'{each:,.1f}' for each in figures)} |", flush=True)


def _shards(folder: str) -> int:
    return sum(name.startswith("part-") for name in storage.list_files(f"{folder}/train"))


if __name__ == "__main__":
    main()
