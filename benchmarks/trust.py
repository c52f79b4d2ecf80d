"""Calibration, abstention and suspects on Banking77: `python -m benchmarks.trust TRAIN_CSV FOLDER`.

For each seed, one model is trained without 2,000 test rows, and one on all rows with 250 labels
changed at random. Finished runs in FOLDER are used again. It needs `pip install cleanlab`.
"""

from __future__ import annotations

import argparse
import csv
import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from cleanlab.rank import get_label_quality_scores

import trainer
from trainer import demo
from trainer.cli import suspects, train
from trainer.tasks import calibration
from trainer.tasks.classify import abstention

TEST_ROWS, PLANTED, TARGET = 2000, 250, 0.97
DEV_SIZES, TARGETS = (300, 1000), (0.95, 0.97, 0.99)
Rows = list[dict[str, str]]
Figures = Iterator[tuple[str, float]]


def written(path: Path, rows: Rows) -> Path:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def scores_of(run: Path, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """[rows, labels] the stored model's scores, and the labels as multi-hot."""
    model = trainer.load(run)
    found = [list(each["scores"].values()) for each in model.predict([r["text"] for r in rows])]
    truth = np.array([row["label"] for row in rows])[:, None] == np.array(model.labels)
    return np.array(found, np.float32), truth


def answers(scores: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return scores.max(axis=1), truth[np.arange(len(truth)), scores.argmax(axis=1)]


def of_test(run: Path, rows: Rows, resamples: int) -> Figures:
    test, (scores, truth) = (
        json.loads((run / "summary.json").read_text())["test"],
        scores_of(run, rows),
    )
    scale = (test["calibration"]["applied"] or {"scale": 1})["scale"]
    raw = calibration.Calibration(1 / scale).softmax(scores)
    yield from (("accuracy", test["accuracy"]), ("scale", scale))
    for name, found in (("uncalibrated", raw), ("calibrated", scores)):
        curve = calibration.reliability([answers(found, truth)])
        yield f"calibration error, {name}", curve["error"] if curve else np.nan
    yield from ((f"at {TARGET}: {k}", test["abstention"][k]) for k in ("answered", "precision"))
    yield from resampled(raw, truth, resamples)


def resampled(raw: np.ndarray, truth: np.ndarray, resamples: int) -> Figures:
    """The rows stand for all rows to come, so the true precision of a threshold is known.

    Each dev split is drawn from them with replacement, and both calibrates and gives the threshold.
    """
    random, found = np.random.default_rng(0), defaultdict(list)
    for size in DEV_SIZES * resamples:
        dev = random.integers(len(raw), size=size)
        fit = calibration.of_softmax(raw[dev], truth[dev])
        scores, right = answers(fit.calibration.softmax(raw) if fit.helps else raw, truth)
        for target in TARGETS:
            own = right[scores >= abstention.promise(scores[dev], right[dev], target)["threshold"]]
            name = f"{size} dev rows, at {target}"
            found[f"{name}: broken"].append(bool(len(own)) and own.mean() < target)
            found[f"{name}: answered"].append(len(own) / len(raw))
    return ((name, float(np.mean(values))) for name, values in found.items())


def planted(rows: Rows, seed: int) -> tuple[Rows, set[int]]:
    random, labels = np.random.default_rng(seed), sorted({row["label"] for row in rows})
    changed, rows = random.choice(len(rows), PLANTED, replace=False).tolist(), list(rows)
    for at in changed:
        others = [label for label in labels if label != rows[at]["label"]]
        rows[at] = rows[at] | {"label": str(random.choice(others))}
    return rows, set(changed)


def of_suspects(name: str, run: Path, rows: Rows, changed: set[int]) -> Figures:
    data, output = written(Path(f"{run}-planted.jsonl"), rows), Path(f"{run}-suspects.jsonl")
    suspects.run([f"--model={run}", f"--data={data}", f"--output={output}", "--overwrite"])
    ours = [json.loads(line)["row"] - 1 for line in output.read_text().splitlines()[:PLANTED]]
    yield f"{name}: planted rows found", len(changed.intersection(ours))
    scores, truth = scores_of(run, rows)
    for method in ("self_confidence", "normalized_margin"):
        theirs = get_label_quality_scores(truth.argmax(axis=1), scores, method=method).argsort()
        yield f"{name}: by cleanlab's {method}", len(changed.intersection(theirs[:PLANTED]))


def measured(rows: Rows, seed: int, given: argparse.Namespace) -> Figures:
    def trained(name: str, *flags: Any, **splits: Rows) -> Path:
        run = given.folder / f"{name}-{seed}"
        files = [f"--{k}={written(Path(f'{run}-{k}.jsonl'), v)}" for k, v in splits.items()]
        train.run([f"--model={given.model}", f"--seed={seed}", f"--output={run}", *files, *flags])
        return run

    shuffled = [rows[at] for at in np.random.default_rng(seed).permutation(len(rows))]
    test, others = shuffled[:TEST_ROWS], shuffled[TEST_ROWS:]
    run = trained("clean", f"--target-precision={TARGET}", train=others, test=test)
    yield from of_test(run, test, given.resamples)
    yield from of_suspects("test rows", run, *planted(test, seed))
    noisy, changed = planted(rows, seed)
    yield from of_suspects("training rows", trained("noisy", train=noisy), noisy, changed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default=demo.MODEL)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--resamples", type=int, default=300)
    given, figures = parser.parse_args(), defaultdict(list)
    given.folder.mkdir(parents=True, exist_ok=True)
    with given.source.open(encoding="utf-8", newline="") as file:
        rows = [{"text": r["text"].strip(), "label": r["category"]} for r in csv.DictReader(file)]
    for seed in range(given.seeds):
        for name, value in measured(rows, seed, given):
            figures[name].append(np.nan if value is None else value)
    for name, values in figures.items():
        print(f"{name}: {np.mean(values):.4g} ({', '.join(f'{v:.4g}' for v in values)})")


if __name__ == "__main__":
    main()
