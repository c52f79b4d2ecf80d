"""A model folder of format 1."""

from __future__ import annotations

from typing import Any

_UNUSED = {"rules": "", "tagging": None, "lstm_depth": 0}  # It wrote them for every task.


def card(stored: dict[str, Any]) -> dict[str, Any]:
    """The content of `trainer.json`."""
    return {key: value for key, value in stored.items() if (key, value) not in _UNUSED.items()}


def reads_pieces_only(card: dict[str, Any]) -> bool:
    """Whether the model was trained on the ids of `vocab.txt`, whatever other files it has."""
    return card.get("format_version") == 1
