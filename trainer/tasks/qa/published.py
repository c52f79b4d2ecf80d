"""Recognises transformers' models for question answering."""

from __future__ import annotations

from trainer.tasks.published import Published, PublishedHead
from trainer.tasks.qa import USUAL_ANSWER_LENGTH
from trainer.tasks.qa.schema import Questions

_ALWAYS_ANSWERS = (
    "It answers every question unless --null-threshold is given: 0 suits a model of SQuAD 2.0."
)


def recognise(model: Published) -> PublishedHead | None:
    if model.kind != "QuestionAnswering":
        return None
    details = {
        "max_answer_length": model.exported.get("max_answer_length", USUAL_ANSWER_LENGTH),
        "null_threshold": model.exported.get("null_threshold"),
    }
    return PublishedHead(
        "span",
        details=details,
        paired=True,
        max_length=min(Questions.LENGTH, model.max_length),
        remarks=() if model.exported else (_ALWAYS_ANSWERS,),
    )
