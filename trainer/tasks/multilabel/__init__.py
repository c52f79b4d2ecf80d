"""`--task multilabel`: any number of labels for each row."""

from __future__ import annotations

from dataclasses import dataclass

from trainer.settings import setting
from trainer.tasks.spec import LabelOptions, TaskSpec


@dataclass(frozen=True)
class Options(LabelOptions):
    loss: str = setting(
        "cross-entropy",
        "focal spends less on the labels that are already right",
        choices=("cross-entropy", "focal"),
    )
    focal_alpha: float = setting(0.25, "focal loss's weight on positives", above=0, below=1)
    focal_gamma: float = setting(2.0, "how much focal loss discounts easy cases", at_least=0)
    positive_weight: float = setting(
        1.0, "weigh a label's positives by its negatives for each, but at most X", at_least=1
    )
    prior_bias: bool = setting(True, "start each label's output at its frequency in train")
    tune_thresholds: bool = setting(True, "choose each label's threshold on dev, in place of 0.5")
    thresholds_from: str | None = setting(
        None, "use this run's thresholds, as for a last run on all data", metavar="DIR", path=True
    )
    rules: str | None = setting(
        None, "regular expressions that add labels", metavar="FILE", path=True
    )


SPEC = TaskSpec(
    task="trainer.tasks.multilabel.task:MultiLabel",
    schema="trainer.tasks.schemas:LabelSet",
    metrics=("score", "micro_f1", "macro_f1"),
    options=Options,
    distils=True,
    recognise="trainer.tasks.multilabel.published:recognise",
)
