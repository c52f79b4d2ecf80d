"""What a model was trained to do: all that is needed, beside its weights, to use it."""

from __future__ import annotations

from dataclasses import dataclass

from trainer.data.tagging import Tagging


@dataclass(frozen=True)
class Card:
    task: str
    head: str
    labels: tuple[str, ...]
    max_length: int
    window_overlap: int | None = None
    rules: str = ""  # the text of the rules file
    thresholds: tuple[float, ...] | None = None  # for each label; None is 0.5 for all
    label_names: tuple[str, ...] = ()  # what reports call each label, where labels are codes
    tagging: Tagging | None = None  # Only a tagger has one; its `labels` are the types of spans.
    lstm_depth: int = 0  # of a tagger's head

    @property
    def is_token_classifier(self) -> bool:
        """Whether it computes just what transformers' `BertForTokenClassification` does."""
        tagging = self.tagging
        plain = tagging is not None and len(tagging.columns) == 1 and not tagging.features
        return plain and self.head == "softmax"
