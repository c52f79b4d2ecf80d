"""`python -m benchmarks.retrieval {quality,speed}`: --task retrieval beside sentence-transformers.

Both train on QNLI's pairs with the settings of jobs/qnli-pairs.yaml, on the same batches. The peer
is that library's model and loss in a bare loop, with a fused AdamW and texts tokenised beforehand.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.evaluation import InformationRetrievalEvaluator
from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss

from trainer.cli import train
from trainer.data.batches import BatchPlan
from trainer.machine import hardware
from trainer.report.table import table

ROOT = Path(__file__).parents[1]
DATA = Path(os.environ.get("TRAINER_TEST_DATA") or ROOT.parent / "shared" / "data") / "qnli-pairs"
JOB = ["--config", str(ROOT / "jobs" / "qnli-pairs.yaml"), "--device", "cpu"]
JOB += ["--train", str(DATA / "train.jsonl"), "--dev", str(DATA / "dev.jsonl")]
METRICS = ("ndcg@10", "mrr@10", "recall@1", "recall@10")
TIMED = {"google/bert_uncased_L-2_H-128_A-2": 58, "sentence-transformers/all-MiniLM-L6-v2": 7}
WARM_UP_STEPS = 2  # as the trainer leaves out of its own rate


def ours(flags: list[str]) -> dict[str, Any]:
    """The real command's summary."""
    with tempfile.TemporaryDirectory() as run:
        command = [sys.executable, "-m", "trainer", *flags, "--output", run]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            sys.exit(done.stderr)
        return json.loads(Path(run, "summary.json").read_text())


def peer(flags: list[str]) -> tuple[Any, float]:
    """The trained model, and its pairs a second."""
    settings, rows = train.resolve(flags), _rows("train")
    chosen = settings.optimiser
    torch.manual_seed(chosen.seed)
    model = SentenceTransformer(settings.model.model, device="cpu").train()
    model.max_seq_length = settings.data.max_length
    plan = BatchPlan(len(rows), chosen.batch_size, chosen.seed)
    steps = chosen.max_steps or round((chosen.epochs or 3) * plan.steps_per_epoch)
    batches = [
        [model.preprocess([rows[n][key] for n in plan.rows(step)]) for key in ("query", "passage")]
        for step in range(1, steps + 1)
    ]
    groups = [
        {"params": [p for p in model.parameters() if (p.ndim > 1) == decays], "weight_decay": rate}
        for decays, rate in ((True, chosen.weight_decay), (False, 0.0))
    ]
    optimiser = torch.optim.AdamW(groups, chosen.learning_rate, eps=chosen.adam_epsilon, fused=True)
    warmup = int(chosen.warmup * steps)
    schedule = transformers.get_linear_schedule_with_warmup(optimiser, warmup, steps)
    loss, ends = MultipleNegativesRankingLoss(model), []
    for batch in batches:
        loss([dict(column) for column in batch], None).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), chosen.clip_norm, foreach=True)
        optimiser.step()
        schedule.step()
        optimiser.zero_grad()
        ends.append(time.perf_counter())
    pairs = sum(len(queries["input_ids"]) for queries, _ in batches[WARM_UP_STEPS:])
    return model, pairs / (ends[-1] - ends[WARM_UP_STEPS - 1])


def peer_scores(model: Any) -> list[float]:
    """By that library's own evaluator, searching dev's distinct passages."""
    rows, answers = _rows("dev"), dict[str, set[str]]()
    for row in rows:
        answers.setdefault(row["query"], set()).add(row["passage"])
    passages: dict[str, Any] = {row["passage"]: row["passage"] for row in rows}
    found = InformationRetrievalEvaluator({q: q for q in answers}, passages, answers)(model)
    return [found[f"cosine_{name}"] for name in METRICS]


def quality(flags: list[str]) -> list[list[str]]:
    names = [name.replace("@", "_at_") for name in METRICS]
    found: dict[str, list[list[float]]] = {"trainer": [], "sentence-transformers": []}
    for seed in (1, 2, 3):
        dev = ours([*flags, f"--seed={seed}"])["dev"]
        found["trainer"].append([dev[name] for name in names])
        found["sentence-transformers"].append(peer_scores(peer([*flags, f"--seed={seed}"])[0]))
    settings = train.resolve(flags)
    untrained = SentenceTransformer(settings.model.model, device="cpu")
    untrained.max_seq_length = settings.data.max_length
    cells = [
        ["mean ± deviation of 3 seeds", *METRICS],
        ["untrained, scored by the trainer", *(f"{dev['untrained'][name]:.4f}" for name in names)],
        ["untrained, scored by the peer", *(f"{score:.4f}" for score in peer_scores(untrained))],
    ]
    for side, runs in found.items():
        cells.append(
            [side, *(f"{np.mean(x):.4f} ± {np.std(x, ddof=1):.4f}" for x in np.array(runs).T)]
        )
    return cells


def speed(flags: list[str]) -> list[list[str]]:
    cells = [["pairs a second", "trainer", "sentence-transformers", "ratio"]]
    for model, steps in TIMED.items():
        given = [*flags, f"--model={model}", f"--max-steps={steps}"]
        mine, theirs = ours(given)["examples_per_second"], peer(given)[1]
        cells.append([model, f"{mine:.1f}", f"{theirs:.1f}", f"{mine / theirs:.2f}"])
    return cells


def _rows(name: str) -> list[dict[str, str]]:
    return [json.loads(line) for line in (DATA / f"{name}.jsonl").read_bytes().splitlines()]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=("quality", "speed"), nargs="?", help="default: both")
    parser.add_argument("--threads", type=int, default=hardware.usable_cores())
    arguments = parser.parse_args()
    if not DATA.exists():
        sys.exit(f"{DATA} is missing. Set TRAINER_TEST_DATA to the folder that holds it.")
    torch.set_num_threads(arguments.threads)
    transformers.logging.set_verbosity_error()
    for part in (quality, speed):
        if arguments.part in (None, part.__name__):
            print(table(part([*JOB, f"--threads={arguments.threads}"])), end="\n\n")
