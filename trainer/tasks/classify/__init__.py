"""`--task classify`: exactly one label for each row."""

from __future__ import annotations

from trainer.tasks.spec import LabelOptions, TaskSpec

SPEC = TaskSpec(
    task="trainer.tasks.classify.task:Classify",
    schema="trainer.tasks.schemas:OneLabel",
    metrics=("accuracy", "macro_f1"),
    options=LabelOptions,
    distils=True,
    recognise="trainer.tasks.classify.published:recognise",
)
