"""`--task qa`: extractive question answering, where the answer is a span of a given context."""

from __future__ import annotations

from dataclasses import dataclass

from trainer.settings import setting
from trainer.tasks.spec import TaskSpec

USUAL_ANSWER_LENGTH = 30  # tokens, as in BERT's and transformers' scripts for SQuAD
_DECODERS = ("evaluate", "predict")


@dataclass(frozen=True)
class Options:
    max_answer_length: int | None = setting(
        None,
        "the longest answer to predict, in tokens (default: 30, or more if needed to cover 99% of "
        "the training answers)",
        at_least=1,
        commands=_DECODERS,
    )
    null_threshold: float | None = setting(
        None,
        "predict no answer if the no-answer score beats the best span's by more than X (default: "
        "tuned on dev, if some questions have no answer)",
        commands=_DECODERS,
    )


SPEC = TaskSpec(
    task="trainer.tasks.qa.task:QuestionAnswering",
    schema="trainer.tasks.qa.schema:Questions",
    metrics=("f1", "exact_match", "loss"),
    lower_is_better=("loss",),
    heads=("span",),
    options=Options,
    recognise="trainer.tasks.qa.published:recognise",
)
