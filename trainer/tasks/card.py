"""What a model was trained to do: all that is needed, beside its weights, to use it."""

from __future__ import annotations

from dataclasses import dataclass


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
