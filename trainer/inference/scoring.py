"""A split's final scores, as `summary.json` and `evaluate` give them."""

from __future__ import annotations

from typing import Any

import numpy as np

from trainer.data.corpus import Split
from trainer.tasks.base import Task


def score(task: Task, outputs: np.ndarray, split: Split) -> dict[str, Any]:
    return task.metrics(outputs, split, np.arange(len(split)))


def brief(task: Task, outputs: np.ndarray, split: Split) -> dict[str, Any]:
    """Just the headline numbers, for the evaluations during training."""
    scores = task.metrics(outputs, split, np.arange(len(split)))
    return {key: value for key, value in scores.items() if isinstance(value, int | float)}


def headline(scores: dict[str, Any]) -> str:
    return "  ".join(f"{key} {value:.4f}" for key, value in scores.items() if type(value) is float)
