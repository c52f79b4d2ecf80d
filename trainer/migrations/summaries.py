"""The scores in an old `summary.json`, log or checkpoint."""

from __future__ import annotations

from typing import Any

_COMPARED = ("baseline", "untrained", "cross_tuned")
_OF_THE_FILE = ("chose", "left_out", "seen_examples")


def scored(document: dict[str, Any]) -> dict[str, Any]:
    """`summary.json`, or a line of `metrics.jsonl`."""
    return document | {
        name: scores(document[name]) for name in ("dev", "test") if document.get(name)
    }


def scores(stored: dict[str, Any]) -> dict[str, Any]:
    """In format 1 of a run folder, all rows came first, and the others under `unseen`."""
    if "unseen" not in stored:
        return stored
    compared = {key: stored[key] for key in _COMPARED if key in stored}
    whole = _cross_tuned(_all_rows(stored) | {key: _all_rows(its) for key, its in compared.items()})
    if not stored["unseen"]:
        return whole
    if not stored["unseen"]["examples"]:
        return whole | {"all_rows": whole}
    unseen = stored["unseen"] | {key: stored[key] for key in _OF_THE_FILE if key in stored}
    for key, its in compared.items():
        unseen[key] = {k: v for k, v in its.items() if k == "predicts"} | its["unseen"]
    return _cross_tuned(unseen) | {"all_rows": whole}


def _all_rows(stored: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in stored.items() if key != "unseen"}


def _cross_tuned(view: dict[str, Any]) -> dict[str, Any]:
    if not (crossed := view.get("cross_tuned")):
        return view
    own = {key: view[key] for key in crossed if key != "interval"}
    return view | {"interval": None} | crossed | {"self_tuned": own}
