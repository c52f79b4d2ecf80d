"""`--task regress`: one number for each row."""

from __future__ import annotations

from dataclasses import dataclass

from trainer.settings import setting
from trainer.tasks.spec import TaskSpec


@dataclass(frozen=True)
class Options:
    standardize: bool = setting(
        True,
        "standardise regression targets for training; predictions stay in the original units",
        earlier_default=False,
    )


SPEC = TaskSpec(
    task="trainer.tasks.regress.task:Regress",
    schema="trainer.tasks.schemas:Number",
    metrics=("pearson", "spearman", "rmse", "loss"),
    lower_is_better=("rmse", "loss"),
    options=Options,
    recognise="trainer.tasks.regress.published:recognise",
)
