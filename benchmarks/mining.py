"""`python -m benchmarks.mining {quality,speed,memory}`: what `trainer mine` adds and costs.

quality: BERT-Tiny learns QNLI's pairs with the settings of jobs/qnli-pairs.yaml, with and without
negatives that MiniLM mines. A reranker needs some, so there the others are drawn at random. It
trains for two epochs, and ranks each dev answer among the nine that MiniLM mines for it.

speed: whole processes on one thread, in CPU seconds, beside sentence-transformers'
`mine_hard_negatives` at its best batch size. Start-up is the same process on 20 pairs.

memory: the peak while BERT-Tiny searches corpora of made-up passages for dev's queries.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from trainer.cache import cache_folder
from trainer.cli import mine, train
from trainer.report.table import table

ROOT = Path(__file__).parents[1]
DATA = Path(os.environ.get("TRAINER_TEST_DATA") or ROOT.parent / "shared" / "data") / "qnli-pairs"
MINER, SEEDS, METRICS = "sentence-transformers/all-MiniLM-L6-v2", (1, 2, 3), ("ndcg", "mrr")
TINY = "google/bert_uncased_L-2_H-128_A-2"
EPOCHS = {"retrieval": [], "rerank": ["--epochs=2"]}
PEER = """
import sys, torch
from datasets import Dataset
from sentence_transformers import SentenceTransformer
from sentence_transformers.util import mine_hard_negatives
name, data, output, precision, batch = sys.argv[1:]
torch.set_num_threads(1)
dtype = {"fp32": torch.float32, "bf16": torch.bfloat16}[precision]
model = SentenceTransformer(name, device="cpu", model_kwargs={"dtype": dtype})
mine_hard_negatives(
    Dataset.from_json(data), model, num_negatives=5, batch_size=int(batch),
    output_format="n-tuple", verbose=False,
).to_json(output)
"""


def quality(folder: Path, given: argparse.Namespace) -> list[list[str]]:
    def mined(split: str, negatives: int) -> Path:
        flags = f"--model={MINER}", f"--data={DATA / split}", f"--negatives={negatives}"
        mine.run([*flags, f"--output={folder / split}", f"--threads={given.threads}"])
        return folder / split

    hard, candidates = mined("train.jsonl", given.negatives), mined("dev.jsonl", 9)
    rows, random = _read(DATA / "train.jsonl"), np.random.default_rng(0)
    passages = sorted({row["passage"] for row in rows})
    for row in rows:
        drawn = random.choice(len(passages), given.negatives, replace=False)
        row["negatives"] = [passages[place] for place in drawn]
    easy = _write(folder / "random.jsonl", rows)
    cases = {
        ("retrieval", "none"): (DATA / "train.jsonl", DATA / "dev.jsonl"),
        ("retrieval", "mined"): (hard, DATA / "dev.jsonl"),
        ("rerank", "random"): (easy, candidates),
        ("rerank", "mined"): (hard, candidates),
    }
    cells = [["task", "negatives", "nDCG@10", "MRR@10", "nDCG@10 by seed"]]
    for (task, kind), (learned, dev) in cases.items():
        if given.task not in (None, task):
            continue
        scores = []
        for seed in SEEDS:
            run = folder / f"{task}-{kind}-{seed}"
            flags = [f"--config={ROOT / 'jobs/qnli-pairs.yaml'}", f"--task={task}"]
            flags += [f"--train={learned}", f"--dev={dev}", f"--seed={seed}", f"--output={run}"]
            train.run([*flags, f"--threads={given.threads}", *EPOCHS[task]])
            found = json.loads((run / "summary.json").read_text())["dev"]
            scores.append([found[f"{name}_at_10"] for name in METRICS])
        means = (f"{np.mean(x):.3f} ± {np.std(x, ddof=1):.3f}" for x in np.array(scores).T)
        cells.append([task, kind, *means, " ".join(f"{each[0]:.3f}" for each in scores)])
    return cells


def speed(folder: Path, given: argparse.Namespace) -> list[list[str]]:
    rows = [*_read(DATA / "train.jsonl"), *_read(DATA / "dev.jsonl")]
    every, few = _write(folder / "all.jsonl", rows), _write(folder / "few.jsonl", rows[:20])
    mine_file, peer_file = folder / "ours.jsonl", folder / "theirs.jsonl"

    def ours(data: Path, precision: str) -> float:
        flags = f"--model={MINER}", f"--data={data}", f"--precision={precision}", "--threads=1"
        return _seconds("-m", "trainer", "mine", *flags, f"--output={mine_file}", "--overwrite")

    def theirs(data: Path, precision: str, batch: int) -> float:
        return _seconds("-c", PEER, MINER, str(data), str(peer_file), precision, str(batch))

    cells = [["CPU seconds", "trainer", "peer", "ratio", "ratio after start-up", "same negatives"]]
    starts = ours(few, "fp32"), theirs(few, "fp32", 32)
    for precision in given.precision or ("fp32", "bf16"):
        one = ours(every, precision)
        tried = [(theirs(every, precision, size), size) for size in given.batch or (8, 16, 32)]
        print(f"The peer in {precision}, as (seconds, batch size): {tried}")
        two, batch = min(tried)
        found = {(row["query"], row["passage"]): row["negatives"] for row in _read(mine_file)}
        same = [
            row[f"negative_{n}"] in found.get((row["query"].strip(), row["passage"].strip()), ())
            for row in _read(peer_file)
            for n in range(1, 6)
        ]
        ratios = (f"{x:.2f}" for x in (two / one, (two - starts[1]) / (one - starts[0])))
        peer = f"{two:.1f} (batch {batch})"
        cells.append([precision, f"{one:.1f}", peer, *ratios, f"{np.mean(same):.1%}"])
    return [*cells, ["start-up", *(f"{each:.1f}" for each in starts), "", "", ""]]


def memory(folder: Path, given: argparse.Namespace) -> list[list[str]]:
    cells = [["passages", "their vectors, MB", "peak memory, MB"]]
    flags = f"--model={TINY}", f"--data={DATA / 'dev.jsonl'}", f"--corpus={folder / 'corpus.txt'}"
    output = f"--output={folder / 'mined.jsonl'}"
    for size in (150_000, 600_000):
        (folder / "corpus.txt").write_text("".join(f"item {n}\n" for n in range(size)))
        _seconds("-m", "trainer", "mine", "--threads=1", *flags, output, "--overwrite")
        peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
        cells.append([f"{size:,}", f"{size * 128 * 4 / 1e6:.0f}", f"{peak / 1e6:.0f}"])
    return cells


def _seconds(*arguments: str) -> float:
    """With no tokens or data sets cached. The compiled kernels are."""
    with tempfile.TemporaryDirectory() as cache:
        Path(cache, "kernels").symlink_to(cache_folder("kernels"))
        variables = {"TRAINER_CACHE": cache, "HF_DATASETS_CACHE": cache, "OMP_NUM_THREADS": "1"}
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        subprocess.run([sys.executable, *arguments], env=os.environ | variables, check=True)
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def _read(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def _write(path: Path, rows: list[dict[str, Any]]) -> Path:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parts = {part.__name__: part for part in (quality, speed, memory)}
    parser.add_argument("part", choices=parts)
    parser.add_argument("--task", choices=("retrieval", "rerank"), help="for quality")
    parser.add_argument("--negatives", type=int, default=2, help="for quality")
    parser.add_argument("--threads", type=int, default=1, help="for quality")
    parser.add_argument("--precision", action="append", choices=("fp32", "bf16"), help="for speed")
    parser.add_argument("--batch", action="append", type=int, help="the peer's sizes to try")
    arguments = parser.parse_args()
    if not DATA.exists():
        sys.exit(f"{DATA} is missing. Set TRAINER_TEST_DATA to the folder that holds it.")
    with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(sys.stderr):
        result = parts[arguments.part](Path(scratch), arguments)
    print(table(result))
