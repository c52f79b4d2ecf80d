"""The rows that a model gets most confidently wrong. Often it is their labels that are wrong."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Mistake:
    row: int
    expected: tuple[str, ...]  # each as it is shown, such as `refund (0.02)`
    predicted: tuple[str, ...]
