"""`--task classify`: exactly one label for each row."""

from __future__ import annotations

from dataclasses import dataclass

from trainer.settings import setting
from trainer.tasks.spec import LabelOptions, TaskSpec


@dataclass(frozen=True)
class Options(LabelOptions):
    positive_label: str | None = setting(
        None,
        "the label that f1, roc_auc and average_precision measure (default: of two, the one "
        "named 1, true, yes or positive, or else the rarer)",
        metavar="LABEL",
        commands=("evaluate",),
    )
    target_precision: float | None = setting(
        None,
        "abstain on the least certain rows, so that at least this share of the others is right, "
        "with 95% confidence",
        above=0,
        below=1,
    )


SPEC = TaskSpec(
    task="trainer.tasks.classify.task:Classify",
    schema="trainer.tasks.schemas:OneLabel",
    metrics=("accuracy", "macro_f1", "mcc", "f1", "roc_auc", "average_precision", "loss"),
    lower_is_better=("loss",),
    options=Options,
    distils=True,
    recognise="trainer.tasks.classify.published:recognise",
)
