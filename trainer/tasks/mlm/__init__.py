"""`--task mlm`: further pretraining on unlabelled text."""

from __future__ import annotations

from dataclasses import dataclass

from trainer.settings import setting
from trainer.tasks.spec import TaskSpec


@dataclass(frozen=True)
class Options:
    mask_rate: float = setting(
        0.15, "the fraction of words that --task mlm masks in training", above=0, below=1
    )
    split_documents: bool = setting(
        True,
        "cut a text that is longer than --max-length into several rows, instead of truncating it",
        earlier_default=False,
    )
    pack_documents: bool = setting(
        True,
        "lay the training texts end to end, so that every sequence has --max-length tokens",
        earlier_default=False,
    )


SPEC = TaskSpec(
    task="trainer.tasks.mlm.task:MaskedWords",
    schema="trainer.tasks.mlm.schema:Documents",
    metrics=("loss",),
    lower_is_better=("loss",),
    heads=("mlm",),
    head_learning_rate=None,
    options=Options,
    predicts=False,
)
