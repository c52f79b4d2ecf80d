"""Recognises transformers' regressors, and the cross-encoders of sentence-transformers."""

from __future__ import annotations

from trainer.errors import UsageError
from trainer.tasks.published import REGRESSION, Published, PublishedHead

# By class, the module of PyTorch that has it.
ACTIVATIONS = {"Identity": "linear", "Sigmoid": "activation", "Tanh": "activation"}


def recognise(model: Published) -> PublishedHead | None:
    if model.problem_type != REGRESSION or model.reranks:
        return None
    if len(model.labels) > 1:
        raise UsageError(
            f"predicts {len(model.labels)} numbers for each row, and --task regress predicts one"
        )
    if model.activation not in (None, *ACTIVATIONS):
        raise UsageError(
            f"has the activation {model.activation}, and the trainer has only "
            f"{', '.join(ACTIVATIONS)}"
        )
    details, remarks = {}, []
    if model.activation not in (None, "Identity"):
        details = {"activation": model.activation}
        remarks.append(f"Its output goes through {model.activation}, as it records.")
    elif not model.activation and model.document.get("problem_type") != REGRESSION:
        remarks.append(
            "It has one output and records no activation, so that is taken as it is. "
            "sentence-transformers and transformers' pipeline would apply a sigmoid, which "
            "ranks alike. If it is a cross-encoder, give it pairs."
        )
    return PublishedHead("cls", details=details, paired=model.paired, remarks=tuple(remarks))
