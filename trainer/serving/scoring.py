"""A split's scores, as `summary.json` and `evaluate` give them, with intervals and caveats."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from trainer import console
from trainer.console import count
from trainer.data.audit import FEW_POSITIVES
from trainer.data.corpus import Split
from trainer.serving import bootstrap
from trainer.serving.seen_texts import SeenTexts
from trainer.tasks.row_blocks import MOST_CELLS_IN_FP32

if TYPE_CHECKING:
    from trainer.tasks.base import Task

Scores = dict[str, Any]
_MOST_IN_A_LINE = 4  # metrics, besides the loss and the one that chooses the model


def score(task: Task, outputs: np.ndarray, split: Split, seen_texts: SeenTexts | None) -> Scores:
    """Every score of a split. Without `seen_texts`, the counts of seen rows are None."""
    names = dict(zip(task.card.labels, task.card.label_names, strict=False))

    def stage(what: str) -> None:
        if len(split) * len(split.labels) > MOST_CELLS_IN_FP32:  # Less is over in a moment.
            console.say(f"Scoring {count(len(split.labels), 'label')}: {what}...")

    def of(rows: np.ndarray) -> Scores:
        found = _of_rows(outputs, rows)
        stage(f"the metrics of {count(len(rows), 'row')}")
        scores = _all_metrics(task, found, split, rows)
        stage("their interval")
        scores["interval"] = bootstrap.interval(task, found, split, rows)
        for label, entry in scores.get("per_label", {}).items():
            if label in names:
                entry["name"] = names[label]
            entry["train_support"] = seen_texts.positives.get(label, 0) if seen_texts else None
            entry["absent"] = not (entry["support"] or entry["predicted"])
            entry["note"] = _note(task, entry, known=label not in split.extra_labels)
        return scores

    seen = seen_texts.seen(split) if seen_texts else None
    chose = seen_texts.rows_by_choice(split) if seen_texts else None
    scores = of(np.arange(len(split))) | {
        "chose": chose,
        **({"left_out": split.left_out} if split.left_out else {}),
        "seen_examples": None if seen is None else int(seen.sum()),
        "unseen": _unseen(of, seen),
    }
    if seen_texts and seen_texts.majority is not None:
        scores["baseline"] = _baseline(task, seen_texts.majority, split, seen, scores)
    tuned_here = any(n == len(split) for what, n in (chose or {}).items() if what != "step")
    if tuned_here:
        stage("cross-tuning")
    if tuned_here and (crossed := task.cross_tuned(outputs, split)) is not None:
        interval = bootstrap.interval(task, crossed, split, np.arange(len(split)))
        scores["cross_tuned"] = _numbers(
            lambda rows: task.metrics(_of_rows(crossed, rows), split, rows), split, seen
        ) | {"interval": interval}
    return scores


def brief(
    task: Task, outputs: np.ndarray, split: Split, seen_texts: SeenTexts | None = None
) -> Scores:
    """Just the numbers, for the evaluations during training."""
    seen = seen_texts.seen(split) if seen_texts else None
    return _numbers(
        lambda rows: _all_metrics(task, _of_rows(outputs, rows), split, rows), split, seen
    )


def headline(scores: Scores, best_metric: str) -> str:
    """One line, with the first few metrics, the loss, and the metric that chooses the model."""
    names = [name for name, value in scores.items() if type(value) is float]
    shown = {*names[:_MOST_IN_A_LINE], "loss", best_metric}
    line = "  ".join(f"{name} {scores[name]:.4f}" for name in names if name in shown)
    unseen = scores.get("unseen")
    return f"{line}; unseen rows: {headline(unseen, best_metric) or 'none'}" if unseen else line


def _all_metrics(task: Task, outputs: np.ndarray, split: Split, rows: np.ndarray) -> Scores:
    raw = task.raw_metrics(outputs, split, rows).items()
    return task.metrics(outputs, split, rows) | {k: v for k, v in raw if math.isfinite(v)}


def _numbers(of: Callable[[np.ndarray], Scores], split: Split, seen: np.ndarray | None) -> Scores:
    """The plain numbers among the scores `of` all rows, and of the unseen ones if any is seen."""

    def numbers(rows: np.ndarray) -> Scores:
        return {key: value for key, value in of(rows).items() if isinstance(value, int | float)}

    unseen = _unseen(numbers, seen)
    return numbers(np.arange(len(split))) | ({"unseen": unseen} if unseen else {})


def _baseline(
    task: Task, majority: np.ndarray, split: Split, seen: np.ndarray | None, scores: Scores
) -> Scores:
    """The metrics among the model's `scores` that a constant answer has too."""

    def of(rows: np.ndarray) -> Scores:
        found = task.baseline(majority, split, rows)
        return {"examples": len(rows)} | {key: found[key] for key in found if key in scores}

    return {"predicts": task.majority_in_words(majority)} | _numbers(of, split, seen)


def _of_rows(outputs: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`rows` are ascending, so all of them need no copy."""
    return outputs if len(rows) == len(outputs) else outputs[rows]


def _unseen(of: Callable[[np.ndarray], Scores], seen: np.ndarray | None) -> Scores | None:
    if seen is None or not seen.any():
        return None
    return {"examples": 0} if seen.all() else of(np.flatnonzero(~seen))


def _note(task: Task, entry: dict[str, Any], known: bool) -> str | None:
    """Why a label's F1 is zero."""
    trained, predicted = entry["train_support"], entry["predicted"]
    if entry["absent"]:
        return f"absent: {task.ABSENT_LABEL}"
    if entry["f1"]:
        return None
    if not known:
        return "not one of the model's labels"
    if not entry["support"]:
        return f"no examples here, yet predicted for {count(predicted, task.UNIT)}"
    if trained is not None and trained < FEW_POSITIVES:
        return count(trained, "training example") if trained else "no training examples"
    return f"{count(predicted, 'prediction')}, none right" if predicted else "never predicted"
