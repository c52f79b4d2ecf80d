"""What final scoring and the report add to a run: `python benchmarks/scoring_cost.py`."""

from __future__ import annotations

import json
import os
import tempfile
import time
from pathlib import Path

import numpy as np

from trainer.data import corpus as corpora
from trainer.data.audit import audit
from trainer.data.settings import DataSettings, ReadSettings
from trainer.inference import scoring
from trainer.inference.seen_texts import SeenTexts
from trainer.report import page
from trainer.tasks.base import create
from trainer.tasks.card import Card
from trainer.tasks.schemas import LabelSet
from trainer.text import wordpiece

LABELS = 30


def measure(folder: Path, rows: int) -> None:
    """Random labels and outputs. A tenth of dev is also in train, so all is scored twice."""
    random = np.random.default_rng(0)
    for name, first in (("train", 0), ("dev", rows - rows // 10)):
        with (folder / name).open("w") as file:
            for number, marks in enumerate(random.random((rows, LABELS)) < 0.08, first):
                labels = [f"label{n}" for n in np.flatnonzero(marks)]
                print(json.dumps({"text": f"row {number}", "labels": labels}), file=file)
    data = DataSettings(train=str(folder / "train"), dev=str(folder / "dev"))
    vocabulary = wordpiece.from_pieces()
    corpus = corpora.load(data, ReadSettings(), LabelSet(), vocabulary, 0)
    assert corpus.dev is not None
    task, found = create(Card("multilabel", "cls", corpus.labels, 128)), audit(corpus)
    outputs = random.random((rows, len(corpus.labels)), np.float32) ** 8
    config = {"settings": {"output": "run", "task": "multilabel", "model": "-"}, "versions": {}}
    counts = ("steps", "best_step", "skipped_steps", "world_size", "examples_per_second")
    run = {**dict.fromkeys(counts, 1), "stopped_early": False, "device": "cpu", "seconds": {}}

    began = time.perf_counter()
    seen_texts = SeenTexts.of(corpus, ["step"], None)
    dev = scoring.score(task, outputs, corpus.dev, seen_texts)
    scored = time.perf_counter()
    counted = scoring.counted_rows(corpus.dev, seen_texts)
    review = page.Review.of("dev", task, outputs, corpus.dev, counted)
    page.render(config, run | {"dev": dev, "test": None}, [], found, review)
    ended = time.perf_counter()
    print(f"{rows:>7,} dev rows: scoring {scored - began:.2f} s, report {ended - scored:.2f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        os.environ["TRAINER_CACHE"] = temporary
        for size in (100, 100_000):
            measure(Path(temporary), size)
