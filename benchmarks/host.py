"""Plays one rank of many: the CPU time that its input thread takes for a step.

`python -m benchmarks.host [--json FILE]`, in about a minute, with no GPU. The rows are made up:
47 tokens on average, as in the H100's timings, with Zipf's law over BERT's English words. It times
all of `feeds.batch` for the compiled step, whose inputs do not depend on the model's size.
"""

from __future__ import annotations

import argparse
import json
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.gpu import step as steps
from trainer.data.batches import BatchPlan
from trainer.models import hub
from trainer.training import feeds
from trainer.training.batching import Batching
from trainer.training.graph import TrainingGraph

ROWS_A_GPU, MANY = 32, 10_000
_STEPS, _ROUNDS = 12, 5


class MadeUp:
    def __init__(self) -> None:
        pieces = (
            (hub.folder(steps.TINY, weights=False) / "vocab.txt")
            .read_text(encoding="utf-8")
            .split()
        )
        words = np.array([piece for piece in pieces if piece.isascii() and piece.isalpha()])
        self.random, odds = np.random.default_rng(0), 1 / np.arange(1, len(words) + 1)
        self._stream = self.random.choice(words, 4_000_000, p=odds / odds.sum()).tolist()
        self._at = 0

    def words(self, mean: float = 45) -> list[str]:
        count = int(np.clip(self.random.gamma(3, mean / 3), 2, 126))
        self._at = (self._at + count) % (len(self._stream) - 126)
        return self._stream[max(0, self._at - count) : self._at] or self.words(mean)

    def text(self, mean: float = 45) -> str:
        return " ".join(self.words(mean))

    def labels(self, among: int, count: int) -> list[str]:
        return [f"label {n}" for n in set(self.random.integers(among, size=count).tolist())]

    def tagged(self) -> dict[str, Any]:
        words = self.words()
        return {"tokens": words, "tags": ["B-PER", *["O"] * (len(words) - 1)]}

    def question(self) -> dict[str, Any]:
        words = self.words(35)
        return {"question": self.text(9), "context": " ".join(words), "answers": words[-1:]}


# By name: the task, and a row from the maker and the row's number.
CASES: dict[str, tuple[str, Callable[[MadeUp, int], dict[str, Any]]]] = {
    "classify": ("classify", lambda m, n: {"text": m.text(), "label": f"label {n % 77}"}),
    "classify-10000": ("classify", lambda m, n: {"text": m.text(), "label": f"label {n % MANY}"}),
    "multilabel": ("multilabel", lambda m, n: {"text": m.text(), "labels": m.labels(20, n % 4)}),
    "multilabel-10000": (
        "multilabel",
        lambda m, n: {"text": m.text(), "labels": [f"label {n % MANY}", *m.labels(MANY, n % 9)]},
    ),
    "regress": ("regress", lambda m, n: {"text": m.text(), "label": n % 50 / 10}),
    "retrieval": ("retrieval", lambda m, n: {"query": m.text(10), "passage": m.text(33)}),
    "rerank": ("rerank", lambda m, n: {"query": m.text(10), "passage": m.text(33), "label": n % 2}),
    "tag": ("tag", lambda m, n: m.tagged()),
    "qa": ("qa", lambda m, n: m.question()),
    "mlm": ("mlm", lambda m, n: {"text": m.text()}),
}


def measure(task: str, train: Path, sizes: list[int]) -> dict[int, dict[str, float]]:
    """By the number of ranks: the median round's milliseconds, and the word rows exchanged."""
    flags: dict[str, Any] = {"model": steps.TINY, "dev_fraction": 0, "max_length": 128}
    flags |= {"pack_documents": False} if task == "mlm" else {}  # so that its rows are alike
    first = steps.job_for_gpu(
        gpus=2, task=task, train=str(train), max_steps=_STEPS * _ROUNDS, **flags
    )
    graph, found = TrainingGraph(first), {}
    for size in sizes:
        optimiser = replace(first.settings.optimiser, batch_size=ROWS_A_GPU * size)
        plan = BatchPlan(first.plan.rows_per_epoch, optimiser.batch_size, optimiser.seed)
        first.ranks.size = size
        job = replace(first, settings=replace(first.settings, optimiser=optimiser), plan=plan)
        batching, rounds = Batching(job), []
        for numbers in np.arange(1, job.steps + 1).reshape(_ROUNDS, _STEPS).tolist():
            began = time.thread_time()
            batches = [feeds.batch(batching, graph, number) for number in numbers]
            rounds.append(1000 * (time.thread_time() - began) / _STEPS)
        call = batches[0].micro_steps[-1].call
        assert call is not None
        words = call.loose.get(graph.used_words.rows, job.words.ids)
        found[size] = {"ms": float(np.median(rounds)), "word_rows": len(words)}
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--ranks", nargs="+", type=int, default=[8, 64, 256])
    parser.add_argument("--rows", type=int, default=16_384, help="in the training data")
    parser.add_argument("--json", type=Path, help="also write the figures here")
    given, figures = parser.parse_args(), {}
    print("| CPU ms a step, as one of |", *(f"{size} ranks |" for size in given.ranks))
    print("|---" * (1 + len(given.ranks)) + "|")
    with tempfile.TemporaryDirectory() as folder:
        for name in given.cases:
            (task, row), maker, train = CASES[name], MadeUp(), Path(folder, f"{name}.jsonl")
            train.write_text("".join(json.dumps(row(maker, n)) + "\n" for n in range(given.rows)))
            figures[name] = found = measure(task, train, given.ranks)
            print(f"| {name} |", *(f"{each['ms']:.2f} |" for each in found.values()), flush=True)
    if given.json:
        given.json.parent.mkdir(parents=True, exist_ok=True)
        given.json.write_text(json.dumps(figures, indent=2))


if __name__ == "__main__":
    main()
