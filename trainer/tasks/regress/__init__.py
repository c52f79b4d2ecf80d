"""`--task regress`: one number for each row."""

from __future__ import annotations

from trainer.tasks.spec import TaskSpec

SPEC = TaskSpec(
    task="trainer.tasks.regress.task:Regress",
    schema="trainer.tasks.schemas:Number",
    metrics=("pearson", "spearman"),
)
