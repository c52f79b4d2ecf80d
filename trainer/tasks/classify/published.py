"""Recognises transformers' single-label classifiers."""

from __future__ import annotations

from trainer.tasks.published import MULTI_LABEL, SINGLE_LABEL, Published, PublishedHead


def recognise(model: Published) -> PublishedHead | None:
    if model.problem_type != SINGLE_LABEL:
        return None
    assumed = (
        "It names no problem_type, so each row gets one label, as in transformers. If a row may "
        f'have several, set "problem_type": "{MULTI_LABEL}" in its config.json.'
    )
    remarks = () if model.document.get("problem_type") else (assumed,)
    tuned = {"abstention": promise} if (promise := model.exported.get("abstention")) else {}
    return PublishedHead("cls", model.labels, tuned=tuned, paired=model.paired, remarks=remarks)
