"""The memory and time of a run with many labels: `python -m benchmarks.many_labels [LABELS...]`."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from trainer import demo

TRAIN_ROWS, DEV_ROWS, STEPS = 30_000, 11_000, 20


def write_rows(folder: Path, labels: int) -> None:
    """Random texts of the demo's words, each with three labels. A tenth of dev is also in train."""
    random = np.random.default_rng(0)
    words = sorted(set(Path(demo.FILES["dev"]).read_text().lower().split()))
    words = [word for word in words if word.isalpha()]
    common = 1 / np.arange(10, labels + 10)
    drawn = random.choice(labels, (TRAIN_ROWS + DEV_ROWS, 2), p=common / common.sum())
    lines = [
        json.dumps(
            {
                "text": " ".join(random.choice(words, 10)),
                "labels": [f"L{n}" for n in {row % labels, *two}],
            }
        )
        for row, two in enumerate(drawn.tolist())
    ]
    first = TRAIN_ROWS - DEV_ROWS // 10
    (folder / "train.jsonl").write_text("\n".join(lines[:TRAIN_ROWS]))
    (folder / "dev.jsonl").write_text("\n".join(lines[first : first + DEV_ROWS]))


def measure(folder: Path, labels: int) -> None:
    write_rows(folder, labels)
    flags = [f"--{name}={folder / name}.jsonl" for name in ("train", "dev")]
    flags += ["--task=multilabel"]
    flags += [f"--output={folder / 'run'}", f"--max-steps={STEPS}", f"--eval-every={STEPS // 2}"]
    command = [sys.executable, "-m", "trainer", "--model=google/bert_uncased_L-2_H-128_A-2", *flags]
    with (folder / "log").open("w") as log:
        _, status, used = os.wait4(subprocess.Popen(command, stderr=log).pid, 0)
    if status:
        sys.exit((folder / "log").read_text())
    print(
        f"{labels:>6,} labels, {DEV_ROWS:,} dev rows: peak {used.ru_maxrss * 1024 / 1e9:.2f} GB, "
        f"{used.ru_utime + used.ru_stime:.0f} s of one core"
    )


if __name__ == "__main__":
    for size in map(int, sys.argv[1:] or (3_000, 30_000)):
        with tempfile.TemporaryDirectory() as temporary:
            measure(Path(temporary), size)
