"""What `predict` and `embed` cost apart from the model, and what a kill loses.

    python -m benchmarks.predict_scale rates [--rows 1000000] [--s3]
    python -m benchmarks.predict_scale ranks [--rows 400000] [--s3]
    python -m benchmarks.predict_scale kills [--rows 1000000] [--s3]

The rows are Banking77's questions, over and over, each with an id. The model is MiniLM with a
random head for 77 labels, and its forward pass is replaced by outputs that were drawn beforehand.
A rank's CPU-seconds are those of all its threads, from the end of its imports. With --s3, input and
output are on the tests' S3 server, whose own work is not counted.
"""

from __future__ import annotations

import argparse
import csv
import itertools
import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import psutil
import safetensors.numpy
from pyarrow import parquet

from tests import support
from trainer import storage
from trainer.models import hub

MODEL, LABELS = "sentence-transformers/all-MiniLM-L6-v2", 77
TO_PARQUET = "predict", "--format", "parquet", "--output", "out/"
JOBS = {
    "predict, Parquet folder": TO_PARQUET,
    "predict, Parquet file": ("predict", "--output", "out.parquet"),
    "predict, JSON Lines folder": ("predict", "--output", "out/"),
    "predict, JSON Lines folder, --top-k 3": ("predict", "--top-k", "3", "--output", "out/"),
    "embed, Parquet folder": ("embed", "--output", "out/"),
    "embed, NumPy file": ("embed", "--output", "out.npy"),
}


def write_rows(path: Path, count: int) -> Path:
    with (support.DATA / "banking77/train.csv").open(newline="") as file:
        texts = [row["text"] for row in csv.DictReader(file)]
    texts = np.random.default_rng(0).permutation(np.array(texts, object)).tolist()
    with path.open("w") as file:
        for number, text in zip(range(count), itertools.cycle(texts)):
            print(json.dumps({"id": number, "text": text}), file=file)
    return path


def write_model(folder: Path) -> Path:
    """In transformers' format, so that its peers can read it too."""
    source = hub.folder(MODEL, weights=True)
    folder.mkdir()
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(source / name, folder)
    config = json.loads((source / "config.json").read_text())
    config["architectures"] = ["BertForSequenceClassification"]
    config["id2label"] = {number: f"intent_{number}" for number in range(LABELS)}
    (folder / "config.json").write_text(json.dumps(config))
    encoder = safetensors.numpy.load_file(source / "model.safetensors")
    weights = {f"bert.{name}": value for name, value in encoder.items() if "_ids" not in name}
    head = np.random.default_rng(0).standard_normal((LABELS, config["hidden_size"]), np.float32)
    weights |= {"classifier.weight": head, "classifier.bias": np.zeros(LABELS, np.float32)}
    safetensors.numpy.save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return folder


def rank(log: str, argv: list[str]) -> None:
    """The command, with a model that costs nothing."""
    import trainer.serving.embed
    import trainer.serving.predict  # noqa: F401
    from trainer.cli.main import main
    from trainer.inference.forward import ROWS_AT_ONCE, Forward

    random, rows = np.random.default_rng(0), 0
    scores = random.dirichlet(np.full(LABELS, 0.3), ROWS_AT_ONCE)
    vectors = random.normal(size=(ROWS_AT_ONCE, 384))
    drawn = (scores if argv[0] == "predict" else vectors).astype(np.float32)

    def outputs(self: Forward, session: Any, tokens: Any, *keep: Any) -> np.ndarray:
        nonlocal rows
        rows += len(tokens)
        Path(f"{log}/{os.getpid()}.rows").write_text(str(rows))
        return drawn[: len(tokens)].copy()

    mock.patch.object(Forward, "run_local", outputs).start()
    began = time.process_time()
    try:
        main(argv)
    finally:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        Path(f"{log}/{os.getpid()}.json").write_text(
            json.dumps([time.process_time() - began, peak])
        )


class Bench:
    def __init__(self, folder: Path, root: str, rows: int) -> None:
        self.folder, self.root, self.rows = folder, root, rows
        self.model, self.data = write_model(folder / "model"), storage.join(root, "rows.jsonl")
        storage.upload(write_rows(folder / "written.jsonl", rows), self.data)

    def start(self, job: tuple[str, ...], ranks: int) -> tuple[subprocess.Popen[bytes], Path]:
        log = Path(tempfile.mkdtemp(dir=self.folder))
        command = ["horovodrun", "-np", str(ranks)] * (ranks > 1)
        command += [sys.executable, "-m", "benchmarks.predict_scale", "rank", str(log), *job[:-1]]
        command += [storage.join(self.root, job[-1]), "--model", str(self.model)]
        with (log / "said").open("w") as said:
            flags = "--data", self.data, "--threads", "1", "--device", "cpu"
            return subprocess.Popen([*command, *flags], stdout=said, stderr=said), log

    def run(self, job: tuple[str, ...], ranks: int = 1) -> tuple[np.ndarray, Path]:
        """[ranks, 2] CPU-seconds and peak MB."""
        process, log = self.start(job, ranks)
        if process.wait():
            sys.exit((log / "said").read_text())
        return np.array([json.loads(path.read_text()) for path in log.glob("*.json")]), log

    def outputs(self) -> list[str]:
        names = storage.list_files(self.root)
        return [storage.join(self.root, name) for name in names if name.startswith("out")]

    def clear(self) -> None:
        for path in self.outputs():
            storage.delete(path)


def rates(bench: Bench, only: list[str]) -> None:
    print("| Job | Rows a CPU-second | Peak MB |\n|---|---|---|")
    for title in only or JOBS:
        ((seconds, peak),), _ = bench.run(JOBS[title])
        print(f"| {title} | {bench.rows / seconds:,.0f} | {peak:.0f} |", flush=True)
        bench.clear()


def ranks(bench: Bench, only: list[str]) -> None:
    print("| Ranks | CPU-seconds of the busiest | Peak MB of the largest |\n|---|---|---|")
    for count in (1, 2, 4):
        seconds, peak = bench.run(JOBS[only[0]] if only else TO_PARQUET, count)[0].max(axis=0)
        print(f"| {count} | {seconds:.1f} | {peak:.0f} |", flush=True)
        bench.clear()


def kills(bench: Bench, only: list[str]) -> None:
    """Two ranks and then three are killed after a third of the rows each, and one finishes."""

    def computed(log: Path) -> int:
        return sum(int(path.read_text() or 0) for path in log.glob("*.rows"))

    total = 0
    for count in (2, 3):
        process, log = bench.start(TO_PARQUET, count)
        while computed(log) < bench.rows / 3 and process.poll() is None:
            time.sleep(0.2)
        for each in psutil.Process(process.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                each.kill()
        process.wait()
        total += computed(log)
    total += computed(bench.run(TO_PARQUET)[1])
    parts, done = [path for path in bench.outputs() if path.endswith(".parquet")], 0
    for path in parts:
        with storage.opened(path) as file:
            ids = parquet.read_table(file, columns=["id"])["id"].to_numpy()
        assert np.array_equal(ids, done + np.arange(len(ids))), path
        done += len(ids)
    assert done == bench.rows
    print(
        f"All {done:,} rows are in order in {len(parts)} parts. {total - done:,} were made twice."
    )


def main() -> None:
    measures = {"rates": rates, "ranks": ranks, "kills": kills}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--s3", action="store_true")
    parser.add_argument("--only", choices=JOBS, nargs="+", default=[])
    arguments = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        root = str(folder / "files")
        if arguments.s3:
            from tests.s3_server import S3Server

            server = stack.enter_context(S3Server(support.program("weed")))
            os.environ.update(server.environment(), AWS_EC2_METADATA_DISABLED="true")
            root = server.new_bucket()
        measures[arguments.measure](Bench(folder, root, arguments.rows), arguments.only)


if __name__ == "__main__":
    rank(sys.argv[2], sys.argv[3:]) if sys.argv[1:2] == ["rank"] else main()
