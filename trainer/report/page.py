"""`report.html`: one file with no script and no link to anything outside it."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import jinja2
import numpy as np

from trainer import console
from trainer.data.audit import Audit
from trainer.data.corpus import Split
from trainer.report import charts, excerpts, scores
from trainer.report.charts import Chart, Series
from trainer.settings import flag
from trainer.tasks import registry
from trainer.tasks.scorer import Mistake

if TYPE_CHECKING:
    from trainer.tasks.base import Task

FILE = "report.html"
_MOST_MISTAKES, _MOST_PAIRS = 25, 10
_MOST_CONFUSED_LABELS = 30  # More do not fit a page.


@dataclass(frozen=True)
class Review:
    """A closer look at one scored split. What a task does not supply is left out of the page."""

    name: str
    split: Split
    mistakes: Sequence[Mistake]
    confusion: np.ndarray | None
    pairs: Sequence[tuple[tuple[str, str], int]]  # a true label and what it is taken for, and rows

    @classmethod
    def of(
        cls, name: str, task: Task, outputs: np.ndarray, split: Split, rows: np.ndarray
    ) -> Review:
        """The confusions are of the `rows` that the scores count."""
        fits = 0 < len(split.labels) <= _MOST_CONFUSED_LABELS
        confusion = task.scorer.confusion(outputs[rows], split.subset(rows)) if fits else None
        pairs: Counter[tuple[str, str]] = Counter()
        for _, true, predicted, *_ in task.scorer.wrong_rows(outputs[rows], split, rows) or ():
            missed, added = set(true) - set(predicted), set(predicted) - set(true)
            pairs.update(itertools.product(sorted(missed), sorted(added)))
        mistakes = task.scorer.mistakes(outputs, split, _MOST_MISTAKES)
        return cls(name, split, mistakes, confusion, pairs.most_common(_MOST_PAIRS))


def render(
    config: dict[str, Any],
    summary: dict[str, Any],
    lines: Sequence[dict[str, Any]],
    audit: Audit,
    review: Review | None,
) -> bytes:
    """The report, from the content of `config.json`, `summary.json` and `metrics.jsonl`."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("trainer.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        flag=flag, duration=console.duration, count=console.count, pieces=excerpts.pieces
    )
    foreign = registry.foreign_options(config["settings"]["task"])
    errors = registry.find(config["settings"]["task"]).lower_is_better
    splits = {name: summary[name] for name in ("dev", "test") if summary[name]}
    entries = [item for result in splits.values() for item in result.get("per_label", {}).items()]
    page = environment.get_template("page.html").render(
        config=config,
        settings={k: v for k, v in config["settings"].items() if k not in foreign},
        summary=summary,
        overview=scores.overview(splits) if splits else None,
        notes=scores.notes(splits) if splits else [],
        curves=[chart for chart in _curves(summary, lines, errors) if chart],
        labels=[
            _labels(name, result) for name, result in splits.items() if result.get("per_label")
        ],
        columns={
            name: cells for name, result in splits.items() if (cells := scores.per_column(result))
        },
        rules={
            name: scores.rules(result) for name, result in splits.items() if result.get("rules")
        },
        warnings=audit.warnings(),
        audit=audit,
        data=audit.cells(),
        review=review,
        pairs=review and scores.pairs(review.pairs, summary[review.name]),
        reliability=[
            charts.reliability(f"Reliability on {name}", found["curve"])
            for name, result in splits.items()
            if (found := result.get("calibration"))
        ],
        called={label: scores.called(label, entry) for label, entry in entries},
    )
    return page.encode(errors="backslashreplace")  # A file's name may not be valid UTF-8.


def _curves(
    summary: dict[str, Any], lines: Sequence[dict[str, Any]], errors: Sequence[str]
) -> Iterator[Chart | None]:
    """`errors` are the metrics in which lower is better. They have other units than the scores."""

    def of_training(title: str, key: str, lines: Sequence[dict[str, Any]] = lines) -> Chart | None:
        return charts.over_steps(title, [Series(key, charts.curve(lines, key))], summary["steps"])

    dev = [{"step": line["step"], **line["dev"]} for line in lines if "dev" in line]
    whole = [{"step": line["step"], **line["all_rows"]} for line in dev if "all_rows" in line]

    def of_dev(title: str, names: Sequence[str]) -> Chart | None:
        series = []
        for colour, name in enumerate(names):
            series.append(Series(name, charts.curve(dev, name), colour))
            series.append(Series(f"{name}, all rows", charts.curve(whole, name), colour, True))
        return charts.over_steps(title, series, summary["steps"], marker=summary["best_step"])

    # A run that began in an earlier release has lines without `mean_loss`.
    means = [line | {"loss": line.get("mean_loss", line.get("loss"))} for line in lines]
    yield of_training("Training loss", "loss", means)
    yield of_dev("Dev loss", ["loss"])
    names = [name for name in scores.metrics(summary["dev"] or {}) if name != "loss"]
    yield of_dev("Dev scores", [name for name in names if name not in errors])
    yield from (of_dev(f"Dev {name}", [name]) for name in names if name in errors)
    yield of_training("Learning rate", "learning_rate")
    yield of_training("Examples a second, over all ranks", "examples_per_second")


def _labels(name: str, result: scores.Scores) -> dict[str, Any]:
    unseen = len(scores.views(result)) > 1
    points = {
        scores.called(label, entry): (entry["train_support"] or 0, entry["f1"])
        for label, entry in result["per_label"].items()
        if not entry["absent"]
    }
    title = f"F1 on {'unseen rows of ' if unseen else ''}{name}, a dot for each label"
    chart = charts.against_support(title, points) if points else None
    return {"name": name, "cells": scores.per_label(name, result), "chart": chart}
