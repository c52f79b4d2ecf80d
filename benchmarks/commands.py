"""`python -m benchmarks.commands`: time every command and Python call beside a user's alternative.

Rows are drawn from the words of Python's own manual, to which nothing here was tuned. Each side
runs in one child process with huge pages and warm imports, so start-up counts only in the steps
named "cold". Training is one epoch, with an evaluation and a save. Dev has a tenth of the rows.
Saving is a checkpoint of the weights and the optimiser.
"""

from __future__ import annotations

import argparse
import functools
import importlib
import json
import random
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import trainer
from benchmarks.sides import HUGE_PAGES
from trainer import demo
from trainer.report.table import table

WORDS = re.findall(r"\b[A-Za-z]+\b", " ".join(topics.values()))
TASKS = ("classify", "multilabel", "regress", "tag", "qa", "retrieval", "rerank", "mlm")
LABELS, TAGS = [f"label{n}" for n in range(20)], ["O", "B-NAME", "I-NAME"]
CALLS = 100  # of a model in Python, with one short text each


@dataclass(frozen=True)
class Case:
    task: str
    rows: int
    model: str
    scratch: Path

    def __truediv__(self, name: str) -> str:
        return str(self.scratch / f"{self.task}-{self.rows}-{name}")


def made_up_row(task: str, rng: random.Random) -> dict[str, Any]:
    def words(usual: int) -> list[str]:
        return rng.choices(WORDS, k=min(200, 2 + int(usual * rng.lognormvariate(0, 0.5))))

    text, query, context = " ".join(first := words(25)), " ".join(words(8)), " ".join(words(80))
    answer = {"text": first[0], "answer_start": 0}
    rows: dict[str, dict[str, Any]] = {
        "classify": {"text": text, "label": rng.choice(LABELS)},
        "multilabel": {"text": text, "labels": rng.sample(LABELS, 2)},
        "regress": {"text": text, "label": rng.random()},
        "tag": {"tokens": first, "tags": [TAGS[word.istitle()] for word in first]},
        "qa": {"question": query, "context": f"{first[0]} {context}", "answers": [answer]},
        "retrieval": {"query": query, "passage": text},
        "rerank": {"query": query, "passage": text, "negatives": [" ".join(words(25))]},
        "mlm": {"text": text},
    }
    return rows[task]


def command(name: str, *words: str) -> None:
    importlib.import_module(f"trainer.cli.{name}").run(list(words))


def cold(*words: str) -> None:
    subprocess.run([sys.executable, "-m", "trainer", *words], check=True)


def steps(case: Case) -> dict[str, Callable[[], Any]]:
    """Our side of each step. A step that returns a float has measured its own seconds."""
    rows, run = case / "train.jsonl", case / "run"
    files: dict[str, Any] = {"task": case.task, "model": case.model}
    files |= {"train": rows, "dev": case / "dev.jsonl"}
    data = [f"--{name}={value}" for name, value in files.items()]
    fit, use = [*data, "--epochs=1", "--overwrite"], [f"--model={run}", f"--data={rows}"]
    model = functools.cache(lambda: trainer.load(run))
    one = list(first_inputs(case).values())

    def to(name: str) -> str:
        return f"--output={case / name}"

    def export(kind: str) -> Callable[[], None]:
        return lambda: command("export", use[0], f"--format={kind}", "--lossy", to(kind))

    found: dict[str, Callable[[], Any]] = {
        "audit": lambda: command("audit", *data),
        "train": lambda: command("train", *fit, to("run")),
        "saving": lambda: json.loads(Path(run, "summary.json").read_text())["seconds"]["saving"],
        "evaluate": lambda: command("evaluate", *use),
    }
    if case.task != "mlm":
        found |= {
            "predict": lambda: command("predict", *use, to("out.jsonl")),
            "export onnx": export("onnx"),
            "trainer.load": lambda: model().predict(*one),
            "one text, ms": lambda: milliseconds(model().predict, *one),
        }
    if case.task == "retrieval":
        found["mine"] = lambda: command("mine", *use, "--negatives=3", to("mined.jsonl"))
    if case.task == "classify":
        grid = ["--vary=learning-rate=1e-4,3e-4", "--seeds=1"]
        call = functools.partial(
            trainer.train, **files, epochs=1, output=case / "call", overwrite=True
        )
        found |= {
            "cold trainer.train": call,
            "trainer.train": call,
            "prepare": lambda: command("prepare", *data, to("prepared")),
            "embed": lambda: command("embed", *use, to("out.npy")),
            "suspects": lambda: command("suspects", *use, to("suspects.csv")),
            "sweep": lambda: command("sweep", *fit, *grid, to("sweep")),
            "compare": lambda: command("compare", run),
            **{f"export {kind}": export(kind) for kind in ("savedmodel", "pb", "huggingface")},
            "one vector, ms": lambda: milliseconds(model().embed, *one),
            "trainer.evaluate": lambda: trainer.evaluate(run, rows),
            "trainer.export": lambda: trainer.export(run, format="onnx", output=case / "python"),
            "cold train": lambda: cold("train", *fit, to("cold")),
            "cold predict": lambda: cold("predict", *use, to("cold.jsonl")),
            "cold --help": lambda: cold("--help"),
            "cold submit": lambda: cold("submit", "--cpu-only", "--dry-run"),
            "cold doctor": lambda: cold("doctor", to("doctor")),
        }
    return found


def first_inputs(case: Case) -> dict[str, list[Any]]:
    """The text or the pair of one row, as columns."""
    row, targets = made_up_row(case.task, random.Random(0)), r"labels?|tags|answers|negatives"
    return {name: [cell] for name, cell in row.items() if not re.fullmatch(targets, name)}


def milliseconds(call: Callable[..., Any], *arguments: Any) -> float:
    began = time.perf_counter()
    for _ in range(CALLS):
        call(*arguments)
    return 1000 * (time.perf_counter() - began) / CALLS


def cases(given: argparse.Namespace) -> Iterator[Case]:
    for task in given.tasks:
        for rows in given.rows:
            fewer = max(rows // 4, min(given.rows)) if task in ("qa", "mlm") else rows  # slow rows
            yield Case(task, fewer, given.model, given.scratch)


def time_side(given: argparse.Namespace) -> dict[str, float]:
    make = steps
    if given.side == "peer":
        make = importlib.import_module("benchmarks.commands_peer").steps
    make(next(cases(given)))["train"]()  # for the imports
    times = {}
    for case in cases(given):
        for name, step in make(case).items():
            ignores_size = re.search(r"export|one |load|cold|saving|compare", name)
            wanted = name == "train" or re.search(given.only, name)  # The rest need its model.
            if wanted and not (ignores_size and case.rows > min(given.rows)):
                shutil.rmtree(given.scratch / "TRAINER_CACHE", ignore_errors=True)
                began, found = time.perf_counter(), step()
                seconds = found if isinstance(found, float) else time.perf_counter() - began
                times[f"{case.task}|{case.rows}|{name}"] = seconds
    return times


def compare(given: argparse.Namespace) -> str:
    for case in cases(given):
        rng = random.Random(0)
        for name, count in (("train", case.rows), ("dev", case.rows // 10)):
            lines = (json.dumps(made_up_row(case.task, rng)) + "\n" for _ in range(count))
            Path(case / f"{name}.jsonl").write_text("".join(lines))
    caches = {name: str(given.scratch / name) for name in ("TRAINER_CACHE", "HF_DATASETS_CACHE")}
    for side in ("trainer", "peer"):
        child = [sys.executable, "-m", "benchmarks.commands", *sys.argv[1:], f"--side={side}"]
        child.append(f"--scratch={given.scratch}")
        done = subprocess.run(child, capture_output=True, text=True, env=HUGE_PAGES | caches)
        if done.returncode:
            sys.exit(done.stderr[-3000:])
    ours, peer = (json.loads((given.scratch / side).read_text()) for side in ("trainer", "peer"))
    cells = [["task", "rows", "seconds of", "trainer", "peer", "times as fast"]]
    for key, seconds in ours.items():
        theirs = (
            [f"{peer[key]:.3f}", f"{peer[key] / max(seconds, 1e-3):.2f}"] if key in peer else []
        )
        cells.append([*key.split("|"), f"{seconds:.3f}", *theirs])
    return table(cells, left=(0, 2))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=demo.MODEL)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--rows", nargs="+", type=int, default=[200, 4000])
    parser.add_argument("--only", default="", metavar="REGEX", help="the steps besides `train`")
    parser.add_argument("--side", help=argparse.SUPPRESS)
    parser.add_argument("--scratch", type=Path, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.side:
        (given.scratch / given.side).write_text(json.dumps(time_side(given)))
        return
    with tempfile.TemporaryDirectory() as scratch:
        given.scratch = Path(scratch)
        print(compare(given))


if __name__ == "__main__":
    main()
