"""A split's scores, as `summary.json` and `evaluate` give them, with intervals and caveats.

They are those of the rows that training did not see, and cross-tuned where these rows tuned the
thresholds. The figures that would flatter the model stand beside them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from trainer import console
from trainer.console import count
from trainer.data.audit import FEW_POSITIVES
from trainer.data.corpus import Split
from trainer.errors import UsageError
from trainer.inference import bootstrap
from trainer.inference.seen_texts import SeenTexts
from trainer.tasks.row_blocks import MOST_CELLS_IN_FP32, assembled
from trainer.tasks.scorer import CALIBRATION, Baseline

if TYPE_CHECKING:
    from trainer.tasks.base import Task

Scores = dict[str, Any]
_UNCROSSED = ("step", CALIBRATION)  # what dev chooses besides the values of `Scorer.tune`
_MOST_IN_A_LINE = 4  # metrics, besides the loss and the one that chooses the model


def finite(outputs: np.ndarray) -> np.ndarray:
    """The network's outputs, unless one is NaN or infinite and would pass for the first label."""
    if not all(
        np.isfinite(each).all() for each in (outputs if outputs.dtype == object else [outputs])
    ):
        raise UsageError(
            "the model's outputs are not finite. If its training diverged, use a lower "
            "--learning-rate. Otherwise try --precision fp32, or copy --model again."
        )
    return outputs


def score(
    task: Task,
    outputs: np.ndarray,
    split: Split,
    seen_texts: SeenTexts | None,
    baselines: Mapping[str, Baseline] = {},
) -> Scores:
    """Every score of a split. Without `seen_texts`, the counts of seen rows are None."""
    if seen_texts and seen_texts.majority is not None:
        baselines = {"baseline": task.scorer.baseline(seen_texts.majority, split), **baselines}
    of_file = {"left_out": split.left_out} if split.left_out else {}
    seen_examples = int(seen_texts.seen(split).sum()) if seen_texts else None

    def stage(what: str) -> None:
        if len(split) * len(split.labels) > MOST_CELLS_IN_FP32:  # Less is over in a moment.
            console.say(f"Scoring {count(len(split.labels), 'label')}: {what}...")

    def of(found: np.ndarray, rows: np.ndarray) -> Scores:
        stage(f"the metrics of {count(len(rows), 'row')}")
        scores = task.scorer.metrics(found, split, rows)
        own = {k: v for k, v in scores.items() if k == "per_label" or k in _numbers(scores)}
        scores |= _raw_metrics(task, found, split, rows)
        crossed = _cross_tuned(task, found, split, rows, seen_texts)
        stage("their interval")
        scores["interval"] = bootstrap.interval(
            task.scorer, found if crossed is None else crossed, split, rows
        )
        if crossed is not None:
            fair = task.scorer.metrics(crossed, split, rows)
            scores |= {key: fair[key] for key in own} | {"self_tuned": own}
            scores["cross_tuned"] = _numbers(fair) | {"interval": scores["interval"]}
        _annotate(task, scores.get("per_label", {}), split, seen_texts)
        scores["chose"] = chose = seen_texts.rows_by_choice(split, rows) if seen_texts else None
        fitted_here = 2 * (chose or {}).pop(CALIBRATION, 0) > len(rows)
        scores |= task.scorer.trust(found, split, rows, fitted_here)
        for name, baseline in baselines.items():
            shared = {k: v for k, v in _numbers(baseline.metrics(rows)).items() if k in scores}
            scores[name] = {"predicts": baseline.predicts, "examples": len(rows)} | shared
        return scores | of_file | {"seen_examples": seen_examples}

    return _unseen_first(of, outputs, split, seen_texts)


def brief(
    task: Task, outputs: np.ndarray, split: Split, seen_texts: SeenTexts | None = None
) -> Scores:
    """Just the numbers, for the evaluations during training."""

    def of(found: np.ndarray, rows: np.ndarray) -> Scores:
        crossed = _cross_tuned(task, found, split, rows, seen_texts)
        metrics = task.scorer.metrics(found if crossed is None else crossed, split, rows)
        return _numbers(metrics) | _raw_metrics(task, found, split, rows)

    return _unseen_first(of, outputs, split, seen_texts)


def choose(task: Task, outputs: np.ndarray, dev: Split, seen_texts: SeenTexts | None) -> Scores:
    """`Scorer.tune` on the rows that count, and `Scorer.promise` on the unseen ones."""
    scorer, rows, unseen = task.scorer, counted_rows(dev, seen_texts), _unseen(dev, seen_texts)
    tuned = scorer.tune(_of_rows(outputs, rows), dev, rows) if scorer.choices else {}
    return tuned | (scorer.promise(outputs[unseen], dev, unseen) if scorer.promises else {})


def calibrate(task: Task, outputs: np.ndarray, dev: Split, seen_texts: SeenTexts | None) -> Scores:
    """`Scorer.calibrate`. A model is too sure of the rows that it was trained on."""
    rows = _unseen(dev, seen_texts)
    return task.scorer.calibrate(_of_rows(outputs, rows), dev, rows)


def counted_rows(split: Split, seen_texts: SeenTexts | None) -> np.ndarray:
    """Those that training did not see; all of them, if it saw every one."""
    unseen = _unseen(split, seen_texts)
    return unseen if len(unseen) else np.arange(len(split))


def headline(scores: Scores, best_metric: str) -> str:
    """One line, with the first few metrics, the loss, and the metric that chooses the model."""
    names = [name for name, value in scores.items() if type(value) is float]
    shown = {*names[:_MOST_IN_A_LINE], "loss", best_metric}
    line = "  ".join(f"{name} {scores[name]:.4f}" for name in names if name in shown)
    whole = scores.get("all_rows", {})
    if best_metric in whole and whole["examples"] > scores["examples"]:
        line += f"; with the seen rows: {best_metric} {whole[best_metric]:.4f}"
    return line


def _unseen(split: Split, seen_texts: SeenTexts | None) -> np.ndarray:
    return np.flatnonzero(~seen_texts.seen(split)) if seen_texts else np.arange(len(split))


def _unseen_first(
    of: Callable[[np.ndarray, np.ndarray], Scores],
    outputs: np.ndarray,
    split: Split,
    seen_texts: SeenTexts | None,
) -> Scores:
    """`of` takes some outputs and their row numbers."""
    rows = counted_rows(split, seen_texts)
    scores = of(_of_rows(outputs, rows), rows)
    if not (seen_texts and seen_texts.seen(split).any()):
        return scores
    whole = scores if len(rows) == len(split) else of(outputs, np.arange(len(split)))
    return scores | {"all_rows": whole}


def _cross_tuned(
    task: Task, outputs: np.ndarray, split: Split, rows: np.ndarray, seen_texts: SeenTexts | None
) -> np.ndarray | None:
    """Outputs that decide each half of the documents as the other half would tune the model.

    None unless most of the rows tuned it. A test file may share a few with dev.
    """
    chose = seen_texts.rows_by_choice(split, rows) if seen_texts else {}
    if not any(2 * number > len(rows) for what, number in chose.items() if what not in _UNCROSSED):
        return None
    odd, halves = split.subset(rows).groups % 2 == 1, []
    for half in (odd, ~odd) if odd.any() else ():
        if theirs := task.scorer.tune(outputs[~half], split, rows[~half]):
            scorer = task.with_tuned(theirs).scorer
            halves.append((half, scorer.decided(outputs[half], split, rows[half])))
    return assembled(halves, len(rows)) if halves else None


def _raw_metrics(task: Task, outputs: np.ndarray, split: Split, rows: np.ndarray) -> Scores:
    return {
        k: v for k, v in task.scorer.raw_metrics(outputs, split, rows).items() if math.isfinite(v)
    }


def _numbers(scores: Scores) -> Scores:
    return {key: value for key, value in scores.items() if isinstance(value, int | float)}


def _of_rows(outputs: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`rows` are ascending, so all of them need no copy."""
    return outputs if len(rows) == len(outputs) else outputs[rows]


def _annotate(task: Task, per_label: Scores, split: Split, seen_texts: SeenTexts | None) -> None:
    names = dict(zip(task.card.labels, task.card.label_names, strict=False))
    for label, entry in per_label.items():
        if label in names:
            entry["name"] = names[label]
        entry["train_support"] = seen_texts.positives.get(label, 0) if seen_texts else None
        entry["absent"] = not (entry["support"] or entry["predicted"])
        entry["note"] = _note(task, entry, known=label not in split.extra_labels)


def _note(task: Task, entry: dict[str, Any], known: bool) -> str | None:
    """Why a label's F1 is zero."""
    trained, predicted = entry["train_support"], entry["predicted"]
    if entry["absent"]:
        return f"absent: {task.scorer.absent_label}"
    if entry["f1"]:
        return None
    if not known:
        return "not one of the model's labels"
    if not entry["support"]:
        return f"no examples here, yet predicted for {count(predicted, task.scorer.UNIT)}"
    if trained is not None and trained < FEW_POSITIVES:
        return count(trained, "training example") if trained else "no training examples"
    return f"{count(predicted, 'prediction')}, none right" if predicted else "never predicted"
