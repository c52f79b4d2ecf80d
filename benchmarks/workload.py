"""The rows that both sides work on."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from trainer import console
from trainer.data import corpus
from trainer.data.batches import BatchPlan
from trainer.data.settings import DataSettings, ReadSettings
from trainer.models import pretrained
from trainer.tasks.schemas import LabelSet

SEED, MAX_LENGTH = 42, 128


@dataclass(frozen=True)
class Workload:
    model: str
    path: Path  # the rows as JSON Lines
    lengths: np.ndarray
    encoder_weights: int  # in the layers' matrices
    batch_size: int
    max_length: int

    @property
    def mean_length(self) -> float:
        return float(self.lengths.mean())

    def our_batches(self, steps: int) -> list[np.ndarray]:
        plan = BatchPlan(len(self.lengths), self.batch_size, SEED)
        return [plan.rows(step) for step in range(1, steps + 1)]

    def grouped_batches(self, warm_up: int, timed: int) -> list[np.ndarray]:
        """The peer's: an epoch grouped by length as transformers does, in sorted runs of 50.

        Batches then differ widely, so the timed ones are taken at even quantiles of length. The
        warm-up starts with the longest, again as transformers does, which sets the peak memory.
        """
        order = np.random.default_rng(SEED).permutation(len(self.lengths))
        batches = []
        for run in _cut(order, 50 * self.batch_size):
            batches += _cut(run[np.argsort(-self.lengths[run], kind="stable")], self.batch_size)
        full = [rows for rows in batches if len(rows) == len(batches[0])]
        full.sort(key=lambda rows: self.lengths[rows].sum())
        chosen = [full[int((n + 0.5) / timed * len(full))] for n in range(timed)]
        shuffled = [chosen[n] for n in np.random.default_rng(SEED).permutation(timed)]
        return [full[-1], *full[: warm_up - 1], *shuffled]

    def sample(self, batches: int) -> Path:
        """For `predict` and `embed`: whole batches of the sorted file, at even quantiles.

        Sorting the sample then leaves the peer as little padding as sorting the whole file would.
        """
        lines = self.path.read_bytes().splitlines(keepends=True)
        cut = _cut(np.argsort(self.lengths, kind="stable"), self.batch_size)
        rows = np.concatenate([cut[int((n + 0.5) / batches * len(cut))] for n in range(batches)])
        path = self.path.with_suffix(".sample.jsonl")
        path.write_bytes(b"".join(lines[row] for row in np.sort(rows)))
        return path

    def filled(self, length: int, batch_size: int) -> Workload:
        """Every text repeated up to `length` tokens, so that neither side has padding."""
        rows = [json.loads(line) for line in self.path.read_bytes().splitlines()]
        times = 2 * length // np.maximum(self.lengths - 2, 1)
        path = self.path.with_suffix(f".{length}.jsonl")
        pairs = zip(rows, times, strict=True)
        _write(path, [row | {"text": f"{row['text']} " * n} for row, n in pairs])
        return load(str(path), self.model, batch_size, path, length)


def load(
    data: str, model: str, batch_size: int, path: Path, max_length: int = MAX_LENGTH
) -> Workload:
    """Read any labelled file that the trainer reads, and write it to `path` in one plain form."""
    described = pretrained.describe(model)
    settings = DataSettings(train=data, max_length=max_length, dev_fraction=0)
    with console.redirected(lambda line: None):
        split = corpus.load(settings, ReadSettings(), LabelSet(), described.vocabulary, SEED).train
    targets = split.targets(np.arange(len(split)))
    labels = [[split.labels[n] for n in np.flatnonzero(row)] for row in targets]
    _write(path, [{"text": split.text(n), "labels": labels[n]} for n in range(len(split))])
    weights = sum(w.size for w in described.config.weights() if w.depth and len(w.shape) == 2)
    return Workload(model, path, np.array(split.row_lengths), weights, batch_size, max_length)


def _cut(rows: np.ndarray, size: int) -> list[np.ndarray]:
    return [rows[first : first + size] for first in range(0, len(rows), size)]


def _write(path: Path, rows: list[dict[str, object]]) -> None:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
