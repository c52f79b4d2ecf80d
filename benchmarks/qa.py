"""`--task qa` beside transformers, on the same questions: `python -m benchmarks.qa COMMAND FILE`.

FILE is in SQuAD's layout. `published` runs a published model on it. `train` fine-tunes the first
layers of Chinese BERT on both sides, on the same batches, and scores contexts that neither saw.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.qa_peer import Peer, Row, official_scores, read_squad
from trainer.data.batches import BatchPlan
from trainer.tasks.qa import metrics

PUBLISHED = "distilbert/distilbert-base-cased-distilled-squad"
CHINESE = "google-bert/bert-base-chinese"
_LENGTH, _OVERLAP, _BATCH, _RATE, _LONGEST_ANSWER = 256, 64, 8, 3e-4, 50


def published(given: argparse.Namespace, folder: Path) -> None:
    rows, model = read_squad(given.file)[: given.questions], given.model or PUBLISHED
    ours = _answers(given, model, _write(folder / "rows.jsonl", rows))
    peer = Peer(model, 384, 128, given.precision)
    theirs = [peer.answer(row, 30) for row in rows]
    _compare(rows, ours, theirs, official_scores)


def train(given: argparse.Namespace, folder: Path) -> None:
    training, held_out = _split(read_squad(given.file), given.questions, given.held_out)
    model, steps = given.model or CHINESE, given.epochs * -(-len(training) // _BATCH)
    print(f"{len(training):,} questions to train on, in {steps:,} steps", flush=True)
    _trainer(
        given,
        *("train", "--task", "qa", "--model", model, "--layers", given.layers),
        *("--train", _write(folder / "train.jsonl", training), "--dev-fraction", 0),
        *("--max-length", _LENGTH, "--window-overlap", _OVERLAP, "--batch-size", _BATCH),
        *("--max-steps", steps, "--learning-rate", _RATE, "--seed", given.seed),
        *("--bias-correction", "--adam-epsilon", 1e-8, "--max-answer-length", _LONGEST_ANSWER),
        *("--head-learning-rate", _RATE, "--output", folder / "run"),
    )
    ours = _answers(given, folder / "run", _write(folder / "held-out.jsonl", held_out))

    torch.manual_seed(given.seed)
    peer = Peer(model, _LENGTH, _OVERLAP, given.precision, num_hidden_layers=given.layers)
    untrained = [peer.answer(row, _LONGEST_ANSWER) for row in held_out]
    plan = BatchPlan(len(training), _BATCH, given.seed)
    peer.train([[training[n] for n in plan.rows(step + 1)] for step in range(steps)], _RATE)
    theirs = [peer.answer(row, _LONGEST_ANSWER) for row in held_out]

    def by_character(answer: str, row: Row) -> tuple[float, float]:
        return metrics.scores(answer, [each["text"] for each in row["answers"]], unspaced=True)

    _compare(held_out, ours, theirs, by_character)
    print(f"before training: F1 {np.mean(list(map(by_character, untrained, held_out)), 0)[0]:.4f}")


def _split(rows: list[Row], most: int | None, held_out: int) -> tuple[list[Row], list[Row]]:
    """Every fifth context is held out. Training takes the shortest of the others, which cost least.

    The peer cannot repair an offset, so both sides train on the first answers that are in place.
    """

    def in_place(row: Row) -> bool:
        first = row["answers"][0]
        return row["context"].startswith(first["text"], first["answer_start"])

    kept_out = set(list(dict.fromkeys(row["context"] for row in rows))[::5])
    training = (row for row in rows if row["context"] not in kept_out and in_place(row))
    shortest = sorted(training, key=lambda row: len(row["context"]))[:most]
    return shortest, [row for row in rows if row["context"] in kept_out][:held_out]


def _compare(rows: list[Row], ours: list[str], theirs: list[str], score: Any) -> None:
    """With 95% intervals from resampling contexts, the same ones for both sides."""
    sides = [np.array(list(map(score, answers, rows))) for answers in (ours, theirs)]
    names, contexts = np.unique([row["context"] for row in rows], return_inverse=True)
    drawn = np.random.default_rng(0).multinomial(len(names), [1 / len(names)] * len(names), 2000)
    weights = drawn[:, contexts]
    same = sum(one == other for one, other in zip(ours, theirs, strict=True))
    print(f"{len(rows):,} questions on {len(names):,} contexts; {same:,} get the same answer")
    lines = {"trainer": sides[0], "transformers": sides[1], "difference": sides[0] - sides[1]}
    for name, scores in lines.items():
        low, high = np.quantile(weights @ scores[:, 0] / weights.sum(axis=1), [0.025, 0.975])
        f1, exact = scores.mean(axis=0)
        print(f"{name}: F1 {f1:.4f} ({low:.4f} to {high:.4f}), exact match {exact:.4f}")


def _answers(given: argparse.Namespace, model: object, data: Path) -> list[str]:
    output = data.with_name("answers.jsonl")
    _trainer(given, "predict", "--model", model, "--data", data, "--output", output, "--overwrite")
    return [json.loads(line)["answer"] for line in output.read_bytes().splitlines()]


def _trainer(given: argparse.Namespace, *arguments: object) -> None:
    machine = "--device", "cpu", "--precision", given.precision, "--threads", given.threads
    subprocess.run([sys.executable, "-m", "trainer", *map(str, arguments + machine)], check=True)


def _write(path: Path, rows: Sequence[Row]) -> Path:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("command", choices=("published", "train"))
    parser.add_argument("file", type=Path)
    parser.add_argument("--model", help=f"default: {PUBLISHED}, or {CHINESE} to train")
    parser.add_argument("--questions", type=int, help="the most to answer, or to train on")
    parser.add_argument("--held-out", type=int, help="the most to score after training")
    parser.add_argument("--precision", choices=("fp32", "bf16"), default="fp32")
    for flag, default in (("--layers", 2), ("--epochs", 1), ("--seed", 0), ("--threads", 1)):
        parser.add_argument(flag, type=int, default=default)
    given = parser.parse_args()
    torch.set_num_threads(given.threads)
    with tempfile.TemporaryDirectory() as folder:
        (train if given.command == "train" else published)(given, Path(folder))


if __name__ == "__main__":
    main()
