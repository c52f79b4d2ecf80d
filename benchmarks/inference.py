"""Time `predict` beside ONNX Runtime and transformers. Run it on a quiet machine.

All sides have the same weights and rows, and are timed from the file to the scores. Each is a
process that loads its model and warms up once. They then take turns, so a busy spell hits all.
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from benchmarks import workload
from benchmarks.sides import HUGE_PAGES
from trainer import console
from trainer.errors import TrainerError
from trainer.machine import hardware

# For each precision, the peers, of which the fastest counts.
PEERS = {
    "fp32": ("onnxruntime", "transformers"),
    "bf16": ("transformers",),
    "int8": ("onnxruntime",),
}
_DATA = Path(os.environ.get("TRAINER_TEST_DATA", "../shared/data"))
Side = tuple[str, str]  # a runtime and a precision


def arguments() -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.inference",
        description=__doc__,
        epilog="Any other flag, such as --token-cap 512, goes to `trainer predict`.",
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
        allow_abbrev=False,
    )
    add = parser.add_argument
    precisions = [each for each in PEERS if each != "bf16" or hardware.has_native_bf16()]
    add("--data", default=str(_DATA / "cail2019/divorce/train.json"), help="a labelled file")
    add("--model", default="google-bert/bert-base-chinese", help="a BERT, which gets a new head")
    add("--precisions", default=precisions, nargs="+", choices=PEERS, help="which to time")
    add("--threads", default=hardware.usable_cores(), type=int, help="for every side")
    add("--batches", default=5, type=int, help="of 32 rows, from short to long")
    add("--peer-batch-size", default=8, type=int, help="rows at once, after sorting by length")
    add("--rounds", default=3, type=int, help="timed passes over the rows")
    add("--output", default="runs/bench-inference", type=Path, help="keeps the models for reuse")
    return parser.parse_known_args()


def run(chosen: argparse.Namespace, flags: list[str]) -> None:
    folder = chosen.output / f"{Path(chosen.model).name}-{Path(chosen.data).parent.name}"
    folder.mkdir(parents=True, exist_ok=True)
    work = workload.load(chosen.data, chosen.model, 32, folder / "rows.jsonl")
    order = {
        "model": str(_classifier(work, folder)),
        "data": str(work.sample(chosen.batches)),
        "folder": str(folder),
        "length": workload.MAX_LENGTH,
        "threads": chosen.threads,
        "batch_size": chosen.peer_batch_size,
        "flags": flags,
    }
    if not (folder / "int8.onnx").exists():
        _run("benchmarks.inference_peers", json.dumps(order))
    sides = [(name, each) for each in chosen.precisions for name in ("trainer", *PEERS[each])]
    passes = _timed(sides, order, chosen.rounds)
    cores = console.count(chosen.threads, "thread")
    rows = len(passes[sides[0]][0]["scores"])
    title = f"{hardware.processor_name()}, {cores}; {rows} rows; {' '.join(flags) or 'no flags'}"
    report = f"{title}\n\n{_table(passes, rows)}\n"
    (chosen.output / "results.md").write_text(report)
    print(report)


def _classifier(work: workload.Workload, folder: Path) -> Path:
    """After one step of training. Speed does not depend on how good the weights are."""
    if not (folder / "model").exists():
        flags = ["--train", work.path, "--model", work.model, "--output", folder / "run"]
        flags += ["--max-steps=1", "--batch-size=2", "--dev-fraction=0", "--device=cpu"]
        flags += ["--head=cls"]  # the one that transformers has
        _run("trainer", "--overwrite", *flags)
        (folder / "run/model").rename(folder / "model")
        shutil.rmtree(folder / "run")
    return folder / "model"


def _run(module: str, *words: Any) -> None:
    if subprocess.run([sys.executable, "-m", module, *words], stdout=sys.stderr).returncode:
        raise TrainerError(f"python -m {module} failed")


def _timed(sides: list[Side], order: dict[str, Any], rounds: int) -> dict[Side, list[Any]]:
    """For each side and round, its `seconds` and its `scores`."""

    def answer(side: Side) -> Any:
        if not (line := children[side].stdout.readline()):
            raise TrainerError(f"{' '.join(side)} failed")
        return json.loads(line)

    with ExitStack() as stack:
        children: dict[Side, Any] = {}
        for side in sides:
            command = [sys.executable, "-m", "benchmarks.inference_side", json.dumps(order), *side]
            pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
            children[side] = stack.enter_context(subprocess.Popen(command, env=HUGE_PAGES, **pipes))
        for side in sides:
            answer(side)  # the warm-up
        passes: dict[Side, list[Any]] = {side: [] for side in sides}
        for _ in range(rounds):
            for side in sides:
                children[side].stdin.write(b"\n")
                passes[side].append(answer(side))
        return passes


def _table(passes: dict[Side, list[Any]], rows: int) -> str:
    rates = {side: [rows / each["seconds"] for each in found] for side, found in passes.items()}
    first = next(iter(passes))
    lines = [
        "| Side | Rows a second: median (least to most) | Rows a second of CPU time "
        f"| Times the best peer | Largest difference from {' '.join(first)} |",
        "|---|---|---|---|---|",
    ]
    for (name, precision), found in passes.items():
        own, best = (
            rates[name, precision],
            max(median(rates[p, precision]) for p in PEERS[precision]),
        )
        difference = np.abs(np.subtract(found[0]["scores"], passes[first][0]["scores"])).max()
        lines.append(
            f"| {name} {precision} | {median(own):.1f} ({min(own):.1f} to {max(own):.1f}) "
            f"| {rows / median(each['cpu_seconds'] for each in found):.1f} "
            f"| {median(own) / best:.2f} | {difference:.1g} |"
        )
    return "\n".join(lines)


if __name__ == "__main__":
    try:
        run(*arguments())
    except TrainerError as error:
        console.say(f"error: {error}")
        sys.exit(error.exit_code)
