"""How a task recognises a model that was fine-tuned elsewhere. Needs no TensorFlow.

`TaskSpec.recognise` names a function from `Published` to `PublishedHead`, or to None for a model
of another task.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from trainer.models.embedding import Recipe
from trainer.nn.architecture import Architecture

SINGLE_LABEL, MULTI_LABEL = "single_label_classification", "multi_label_classification"
REGRESSION = "regression"


@dataclass(frozen=True)
class Published:
    """What a transformers folder says of its head."""

    name: str  # as --model gives it
    config: Architecture
    document: Mapping[str, Any]  # its config.json
    kind: str  # such as "TokenClassification", for BertForTokenClassification
    labels: tuple[str, ...]  # `id2label`, in the order of the outputs
    max_length: int
    activation: str | None = None  # the torch class that sentence-transformers records
    exported: Mapping[str, Any] = field(default_factory=dict)  # export.json, if it is our export
    recipe: Recipe | None = None  # of a sentence-transformers folder

    @property
    def problem_type(self) -> str | None:
        """Of a sequence classifier, whether or not its config names one. None for other heads."""
        if self.kind != "SequenceClassification":
            return None
        named = self.document.get("problem_type")
        if len(self.labels) == 1:
            return MULTI_LABEL if named == MULTI_LABEL and not self.activation else REGRESSION
        return named or (MULTI_LABEL if self.activation == "Sigmoid" else SINGLE_LABEL)

    @property
    def reranks(self) -> bool:
        """Whether it is a cross-encoder that gives a bare logit, which is good only for ranking."""
        is_logit = self.activation == "Identity" and not self.document.get("problem_type")
        return is_logit and self.problem_type == REGRESSION

    @property
    def paired(self) -> bool | None:
        """True for a cross-encoder or a model of entailment. Nothing else says what it reads."""
        infers = "entailment" in map(str.lower, self.labels)
        return True if self.activation or infers else None


@dataclass(frozen=True)
class PublishedHead:
    """What a task makes of a published model. The fields are those of its `Card`."""

    head: str
    labels: tuple[str, ...] = ()
    details: Mapping[str, Any] = field(default_factory=dict)
    tuned: Mapping[str, Any] = field(default_factory=dict)
    paired: bool | None = None  # True refuses single texts
    max_length: int | None = None  # if not the model's own
    remarks: tuple[str, ...] = ()  # a sentence for each thing that was assumed
    has_output_layer: bool = True  # with an output for each of `Published.labels`


def unnamed(labels: tuple[str, ...]) -> bool:
    """Whether these are the names that transformers makes up: LABEL_0, LABEL_1 and so on."""
    return labels == tuple(f"LABEL_{number}" for number in range(len(labels)))
