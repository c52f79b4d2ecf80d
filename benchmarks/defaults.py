"""Scores with no flags: `python -m benchmarks.defaults DATA CASE...`.

DATA holds the public data sets. Each run gets only --model, --train and a --test that it does not
learn from. With --job, the example job file is scored instead. Other flags go to `trainer train`,
and finished runs in --output are used again.
"""

from __future__ import annotations

import argparse
import csv
import json
import statistics
from collections import defaultdict
from pathlib import Path

import numpy as np

from trainer import demo
from trainer.cli import train
from trainer.report.scores import metrics

# The training file, the file to score on, and the example job.
CASES = {
    "banking77": ("banking77/train.csv", None, None),
    "banking77-few": ("banking77/train.csv", None, None),
    "wnut17": ("wnut17/wnut17train.conll", "wnut17/emerging.dev.conll", "wnut17"),
    "goemotions": ("goemotions/train.tsv", "goemotions/dev.tsv", "goemotions"),
    "stsb": ("stsb/train.tsv", "stsb/dev.tsv", "stsb"),
    "qnli-pairs": ("qnli-pairs/train.jsonl", "qnli-pairs/dev.jsonl", "qnli-pairs"),
    "goemotions-mlm": ("goemotions/train.tsv", "goemotions/dev.tsv", None),
}
FEW_ROWS, TEST_ROWS = 10, 2000


def few_rows(source: Path, folder: Path, seed: int) -> tuple[Path, Path]:
    """Ten rows of each class to train on, and some of the others to score on."""
    with source.open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    by_class = defaultdict(list)
    for number in np.random.default_rng(seed).permutation(len(rows)):
        by_class[rows[number]["category"]].append(rows[number])
    rest = [row for own in by_class.values() for row in own[FEW_ROWS:]]
    parts = {
        folder / f"few-{seed}.jsonl": [row for own in by_class.values() for row in own[:FEW_ROWS]],
        folder / f"rest-{seed}.jsonl": rest[:: len(rest) // TEST_ROWS],
    }
    folder.mkdir(parents=True, exist_ok=True)
    for path, part in parts.items():
        path.write_text("".join(json.dumps(row) + "\n" for row in part))
    first, second = parts
    return first, second


def flags_of(case: str, given: argparse.Namespace, seed: int) -> list[str]:
    name, scored, job = CASES[case]
    rows, test = given.data / name, scored and given.data / scored
    if case.endswith("-few"):
        rows, test = few_rows(rows, given.output, seed)
    if not given.job:
        more = [f"--test={test}"] * bool(test) + ["--task=mlm"] * case.endswith("-mlm")
        return [f"--model={given.model}", f"--train={rows}", *more]
    labels = rows.with_name("labels.txt")
    files = [f"--train={rows}", f"--dev={test}", *[f"--labels={labels}"] * labels.exists()]
    return [f"--config=jobs/{job}.yaml", *files]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("data", type=Path)
    parser.add_argument("cases", nargs="+", choices=CASES)
    parser.add_argument("--model", default=demo.MODEL)
    parser.add_argument("--job", action="store_true")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--output", type=Path, default=Path("runs/defaults"))
    given, others = parser.parse_known_args()
    for case in given.cases:
        scores = defaultdict(list)
        for seed in range(given.seeds):
            name = "job" if given.job else given.model.rpartition("/")[2]
            run = given.output / f"{case}-{name}-{seed}"
            train.run([*flags_of(case, given, seed), f"--seed={seed}", f"--output={run}", *others])
            summary = json.loads((run / "summary.json").read_text())
            metric = summary["best_metric"] or next(iter(metrics(summary["test"])))
            for split in (split for split in ("dev", "test") if summary[split]):
                scores[split].append(summary[split][metric])
        for split, found in scores.items():
            each = ", ".join(f"{score:.4f}" for score in found)
            print(f"{case} {split} {metric}: {statistics.mean(found):.4f} ({each})")


if __name__ == "__main__":
    main()
