"""The tasks. This registry imports no TensorFlow, so flags and data can be checked at once."""

from __future__ import annotations

from dataclasses import dataclass

from trainer.data.settings import LabelKind


@dataclass(frozen=True)
class TaskInfo:
    implementation: str  # "module:class" in this package, a subclass of `base.Task`
    labels: LabelKind
    heads: tuple[str, ...]  # the default first
    metrics: tuple[str, ...]  # those that can choose the best model, the headline one first


_POOLED = ("cls", "mean")
TASKS = {
    "multilabel": TaskInfo(
        "multilabel:MultiLabel", LabelKind.SET, _POOLED, ("score", "micro_f1", "macro_f1")
    ),
    "classify": TaskInfo("classify:Classify", LabelKind.ONE, _POOLED, ("accuracy", "macro_f1")),
}
