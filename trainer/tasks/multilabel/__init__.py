"""`--task multilabel`: any number of labels for each row."""

from __future__ import annotations

from dataclasses import dataclass

from trainer.settings import setting
from trainer.tasks.spec import LabelOptions, TaskSpec


@dataclass(frozen=True)
class Options(LabelOptions):
    loss: str = setting(
        "cross-entropy",
        "the multi-label loss; focal gives less weight to easy cases",
        choices=("cross-entropy", "focal"),
    )
    focal_alpha: float = setting(0.25, "focal loss's weight on positives", above=0, below=1)
    focal_gamma: float = setting(2.0, "how much focal loss discounts easy cases", at_least=0)
    positive_weight: float = setting(
        1.0,
        "weight each label's positives by its ratio of negatives to positives, capped at X",
        at_least=1,
    )
    prior_bias: bool = setting(
        True, "initialise each label's output bias from its frequency in the training data"
    )
    tune_thresholds: bool = setting(
        True, "tune the labels' decision thresholds on dev, instead of using 0.5"
    )
    thresholds_from: str | None = setting(
        None,
        "reuse the thresholds of the run in DIR, for example in a final run without dev data",
        metavar="DIR",
        path=True,
    )
    absent_labels: str | None = setting(
        None,
        "how `score` counts a label in neither the truth nor the predictions: skip it, or as "
        "perfect, as CAIL 2019 does (default: skip; in `evaluate`, as the model was trained)",
        choices=("skip", "perfect"),
        earlier_default="perfect",
        commands=("evaluate",),
    )
    rules: str | None = setting(
        None,
        "a file of regular expressions, each of which adds a label to the texts that it matches",
        metavar="FILE",
        path=True,
    )


SPEC = TaskSpec(
    task="trainer.tasks.multilabel.task:MultiLabel",
    schema="trainer.tasks.schemas:LabelSet",
    metrics=("score", "micro_f1", "macro_f1", "roc_auc", "average_precision", "loss"),
    lower_is_better=("loss",),
    options=Options,
    distils=True,
    recognise="trainer.tasks.multilabel.published:recognise",
)
