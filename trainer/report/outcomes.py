"""Which rows a model gets right and wrong, and what a new model breaks of an old one's."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from trainer import formats, storage
from trainer.console import count
from trainer.report.table import table

if TYPE_CHECKING:
    from trainer.data.split import Split
    from trainer.tasks.scorer import Scorer

FILE = "outcomes.json"
_KEPT_CHARACTERS, _SHOWN_CHARACTERS = 300, 60
_MOST_SHOWN = 15

# By a hash of each row's text and labels: None if the model is right, or else its mistake.
Outcomes = dict[str, dict[str, Any] | None]


def of(scorer: Scorer, outputs: np.ndarray, split: Split, rows: np.ndarray) -> Outcomes:
    """Of some `rows`, from the outputs of all. Empty for a task whose rows have no labels."""
    if (wrong := scorer.wrong_rows(outputs[rows], split, rows)) is None:
        return {}
    hashes = (split.text_hashes[rows] + split.signatures(rows)).tolist()
    keys = {row: f"{number:016x}" for row, number in zip(rows.tolist(), hashes, strict=True)}
    found: Outcomes = dict.fromkeys(keys.values())
    for row, expected, predicted, *_ in wrong:
        pair = split.pair(row)
        found[keys[row]] = {
            "where": split.where(row),
            "text": split.text(row)[:_KEPT_CHARACTERS],
            **({} if pair is None else {"pair": pair[:_KEPT_CHARACTERS]}),
            "expected": list(expected),
            "predicted": list(predicted),
        }
    return found


def encode(outcomes: Outcomes) -> bytes:
    """Escaped, since a file's name may not be valid UTF-8."""
    return json.dumps({"format_version": formats.VERSIONS["run folder"], "rows": outcomes}).encode()


def read(run: str) -> Outcomes | None:
    if not storage.exists(path := storage.join(run, FILE)):
        return None
    return formats.decode("run folder", storage.read_bytes(path), path).get("rows")


def changes(old: Outcomes, new: Outcomes) -> dict[str, Any]:
    """On the rows that both were scored on. The labels that lost most come first."""
    shared = [(old[key], now) for key, now in new.items() if key in old]
    broken = [now for then, now in shared if now and not then]
    fixed = [then for then, now in shared if then and not now]
    lost, gained = _by_label(broken), _by_label(fixed)
    labels = sorted(lost, key=lambda label: (gained[label] - lost[label], -lost[label], label))
    places = {label: place for place, label in enumerate(labels)}
    return {
        "rows": len(shared),
        "fixed": len(fixed),
        "labels": [{"label": k, "broken": lost[k], "fixed": gained[k]} for k in labels],
        "broken": sorted(broken, key=lambda row: min(map(places.__getitem__, _at_fault(row)))),
    }


def text(found: dict[str, Any], old: str, new: str) -> str:
    labels, broken = found["labels"], found["broken"]
    summary = (
        f"Of {count(found['rows'], 'row')} that both were scored on, {new} gets {len(broken):,} "
        f"wrong that {old} got right (broken), and {found['fixed']:,} the other way (fixed)."
    )
    if not broken:
        return summary
    by_label = [["label", "broken", "fixed"]]
    by_label += ([k["label"], f"{k['broken']:,}", f"{k['fixed']:,}"] for k in labels[:_MOST_SHOWN])
    rows = [["broken row", "expected", "predicted", "text"]]
    for row in broken[:_MOST_SHOWN]:
        named = (", ".join(row[key]) or "none" for key in ("expected", "predicted"))
        words = " ".join(row["text"].split())
        short = words[:_SHOWN_CHARACTERS] + "…" * (len(words) > _SHOWN_CHARACTERS)
        rows.append([row["where"].rpartition("/")[2], *named, short])
    more = "\n(--json lists them all)" * (max(len(broken), len(labels)) > _MOST_SHOWN)
    return "\n\n".join([summary, table(by_label), table(rows, left=range(4)) + more])


def _by_label(mistakes: Sequence[dict[str, Any]]) -> Counter[str]:
    return Counter(label for mistake in mistakes for label in _at_fault(mistake))


def _at_fault(mistake: dict[str, Any]) -> set[str]:
    """The labels that were missed or, if none was, those that were added."""
    expected, predicted = set(mistake["expected"]), set(mistake["predicted"])
    return expected - predicted or predicted - expected
