"""Recognises transformers' models for question answering."""

from __future__ import annotations

from trainer.tasks.published import Published, PublishedHead
from trainer.tasks.qa import USUAL_ANSWER_LENGTH
from trainer.tasks.qa.schema import Questions

# Its files do not say whether it learnt to give no answer. One that did not seldom prefers that.
_NULL_THRESHOLD = 0.0


def recognise(model: Published) -> PublishedHead | None:
    if model.kind != "QuestionAnswering":
        return None
    details = {
        "max_answer_length": model.exported.get("max_answer_length", USUAL_ANSWER_LENGTH),
        "null_threshold": model.exported.get("null_threshold", _NULL_THRESHOLD),
    }
    return PublishedHead(
        "span",
        details=details,
        paired=True,
        max_length=min(Questions.LENGTH, model.max_length),
    )
