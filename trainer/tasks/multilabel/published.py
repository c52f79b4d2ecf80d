"""Recognises transformers' multi-label classifiers, and the thresholds and rules of an export."""

from __future__ import annotations

from trainer.tasks.published import MULTI_LABEL, Published, PublishedHead


def recognise(model: Published) -> PublishedHead | None:
    if model.problem_type != MULTI_LABEL:
        return None
    rules, thresholds = model.exported.get("rules"), model.exported.get("thresholds")
    return PublishedHead(
        "cls",
        model.labels,
        details={"rules": rules} if rules else {},
        tuned={"thresholds": thresholds} if thresholds else {},
        paired=model.paired,
        remarks=() if thresholds else ("It has no thresholds, so each label's is 0.5.",),
    )
