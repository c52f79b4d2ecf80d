"""The rows that a model gets most confidently wrong. Often it is their labels that are wrong."""

from __future__ import annotations

from dataclasses import dataclass

Characters = tuple[int, int]  # the first of a span, and the one after its last


@dataclass(frozen=True)
class Mistake:
    row: int
    expected: tuple[str, ...]  # each as it is shown, such as `refund (0.02)`
    predicted: tuple[str, ...]
    # Where they are, for a task that finds spans: in the row's text, or in the second of a pair.
    expected_spans: tuple[Characters, ...] = ()
    predicted_spans: tuple[Characters, ...] = ()
