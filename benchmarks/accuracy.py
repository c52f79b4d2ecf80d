"""Accuracy beside the peer's, on Banking77: `python -m benchmarks.accuracy TRAIN_CSV FOLDER`.

Both sides train on the same batches with the same settings, and the last step's weights are scored
on the same held-out rows. A side whose predictions are in FOLDER is not run again.
"""

from __future__ import annotations

import argparse
import csv
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np

from trainer.data.batches import BatchPlan

MODEL, DEV_ROWS = "distilbert/distilroberta-base", 2000
EPOCHS, BATCH_SIZE, MAX_LENGTH = 2, 32, 128
LEARNING_RATE, WARMUP, WEIGHT_DECAY, CLIP_NORM, EPSILON = 1e-4, 0.1, 0.01, 1.0, 1e-8


def write_split(source: Path, folder: Path) -> None:
    with source.open(encoding="utf-8", newline="") as file:
        rows = [{"text": r["text"].strip(), "label": r["category"]} for r in csv.DictReader(file)]
    order = np.random.default_rng(0).permutation(len(rows))
    folder.mkdir(parents=True, exist_ok=True)
    for name, chosen in (("dev", order[:DEV_ROWS]), ("train", order[DEV_ROWS:])):
        _write(folder / f"{name}.jsonl", [rows[number] for number in chosen])


def ours(given: argparse.Namespace, output: Path) -> None:
    run = given.run or given.folder / f"run-{given.seed}"
    machine = {"device": "cpu", "precision": given.precision, "threads": given.threads}
    train = {
        "task": "classify",
        "model": MODEL,
        "train": given.folder / "train.jsonl",
        "dev-fraction": 0,
        "max-length": MAX_LENGTH,
        "epochs": EPOCHS,
        "batch-size": BATCH_SIZE,
        "head": "cls",
        "learning-rate": LEARNING_RATE,
        "head-learning-rate": LEARNING_RATE,
        "warmup": WARMUP,
        "weight-decay": WEIGHT_DECAY,
        "clip-norm": CLIP_NORM,
        "adam-epsilon": EPSILON,
        "seed": given.seed,
        "output": run,
    }
    predict = {"model": run, "data": given.folder / "dev.jsonl", "output": output}
    for words, flags in (
        (["train", "--bias-correction"], train),
        (["predict", "--overwrite"], predict),
    ):
        words += [f"--{name}={value}" for name, value in (flags | machine).items()]
        subprocess.run([sys.executable, "-m", "trainer", *words], check=True)


def peer(given: argparse.Namespace, output: Path) -> None:
    import torch
    import transformers

    torch.set_num_threads(given.threads)
    torch.manual_seed(given.seed)
    train, dev = (_read(given.folder / f"{name}.jsonl") for name in ("train", "dev"))
    labels = sorted({row["label"] for row in train})
    truth = torch.tensor([labels.index(row["label"]) for row in train])
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    classes = transformers.AutoModelForSequenceClassification
    model = classes.from_pretrained(MODEL, num_labels=len(labels)).train()

    def logits(rows: list[dict[str, str]]) -> Any:
        texts, options = [row["text"] for row in rows], {"padding": True, "truncation": True}
        inputs = tokenizer(texts, max_length=MAX_LENGTH, return_tensors="pt", **options)
        with torch.autocast("cpu", torch.bfloat16, enabled=given.precision == "bf16"):
            return model(**inputs).logits.float()

    matrices = [weight for weight in model.parameters() if weight.ndim > 1]
    others = [weight for weight in model.parameters() if weight.ndim == 1]
    groups = [{"params": matrices}, {"params": others, "weight_decay": 0.0}]
    optimiser = torch.optim.AdamW(
        groups, LEARNING_RATE, eps=EPSILON, weight_decay=WEIGHT_DECAY, fused=True
    )
    plan = BatchPlan(len(train), BATCH_SIZE, given.seed)
    steps = EPOCHS * plan.steps_per_epoch
    warmup = int(WARMUP * steps)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda done: min((done + 1) / warmup, (steps - done) / (steps - warmup))
    )
    for step in range(1, steps + 1):
        batch, total = sorted(plan.rows(step), key=lambda row: len(train[row]["text"])), 0.0
        # The longest quarter goes by itself, which saves padding and gives the same gradient.
        for rows in filter(len, np.split(batch, [len(batch) * 3 // 4])):
            found = logits([train[row] for row in rows])
            loss = torch.nn.functional.cross_entropy(found, truth[rows], reduction="sum")
            (loss / len(batch)).backward()
            total += loss.item() / len(batch)
        torch.nn.utils.clip_grad_norm_(model.parameters(), CLIP_NORM, foreach=True)
        optimiser.step()
        schedule.step()
        optimiser.zero_grad(set_to_none=False)
        if step % 10 == 0:
            print(f"peer: step {step}/{steps}  loss {total:.4f}", file=sys.stderr)
    model.eval()
    with torch.inference_mode():
        best = [logits(dev[at : at + 8]).argmax(1) for at in range(0, len(dev), 8)]
    _write(output, [{"label": labels[number]} for number in torch.cat(best)])


SIDES = {"trainer": ours, "peer": peer}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="Banking77's train.csv")
    parser.add_argument("folder", type=Path, help="for the split and the predictions")
    parser.add_argument("--run", type=Path, help="the trainer's run folder (default: in FOLDER)")
    parser.add_argument("--only", choices=SIDES, help="run one side")
    parser.add_argument("--precision", choices=("fp32", "bf16"), default="fp32")
    parser.add_argument("--seed", type=int, default=42)
    parser.add_argument("--threads", type=int, default=1)
    given = parser.parse_args()
    write_split(given.source, given.folder)
    truth, right = np.array([row["label"] for row in _read(given.folder / "dev.jsonl")]), {}
    for name in [given.only] if given.only else SIDES:
        if not (output := given.folder / f"{name}-{given.seed}.jsonl").exists():
            SIDES[name](given, output)
        right[name] = np.array([row["label"] for row in _read(output)]) == truth
        print(f"{name}: accuracy {right[name].mean():.4f} on {len(truth):,} rows")
    if not given.only:
        gains = right["trainer"].astype(int) - right["peer"]
        error = gains.std(ddof=1) / np.sqrt(len(gains))
        print(f"difference: {gains.mean():+.4f}, with a standard error over rows of {error:.4f}")


def _read(path: Path) -> list[dict[str, str]]:
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def _write(path: Path, rows: list[dict[str, str]]) -> None:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


if __name__ == "__main__":
    main()
