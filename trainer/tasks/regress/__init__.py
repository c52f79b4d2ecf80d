"""`--task regress`: one number for each row."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from trainer.settings import setting
from trainer.tasks.spec import TaskSpec


@dataclass(frozen=True)
class Options:
    standardize: bool = setting(
        True,
        "standardise regression targets for training; predictions stay in the original units",
        earlier_default=False,
    )
    logistic: bool | None = setting(
        None,
        "learn targets from 0 to 1 by the logistic loss, and predict probabilities (default: when "
        "training on from a cross-encoder or another model that did)",
    )


def _inherit(earlier: Any, train: Any) -> dict[str, Any]:
    """A published model's one output is a logit where the targets are 0 and 1."""
    targets = train.targets(range(len(train)))
    if earlier.details.get("activation") == "Sigmoid":
        logistic = targets.min() >= 0 and targets.max() <= 1
    else:
        logistic = earlier.input.get("published") and ((targets == 0) | (targets == 1)).all()
    return {"logistic": True} if logistic else {}


SPEC = TaskSpec(
    task="trainer.tasks.regress.task:Regress",
    schema="trainer.tasks.schemas:Number",
    metrics=("pearson", "spearman", "rmse", "loss"),
    lower_is_better=("rmse", "loss"),
    options=Options,
    inherit=_inherit,
    same_head=("rerank",),
    recognise="trainer.tasks.regress.published:recognise",
)
