"""What the audit checks of questions: contexts shared with train, and answers out of reach."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from trainer.console import count
from trainer.data.schema import AuditDetails, count_figures
from trainer.data.split import Split

_TITLES = {
    "contexts": "contexts",
    "shared_contexts": "rows whose context is in train",
    "unanswerable": "rows with no answer",
    "windows": "windows",
    "unreachable": "answers in no window",
}


def details(splits: Mapping[str, Split]) -> AuditDetails:
    found = {name: _counts(split, splits["train"]) for name, split in splits.items()}
    counts = {key: {name: its[key] for name, its in found.items() if key in its} for key in _TITLES}
    return AuditDetails(counts, count_figures(_TITLES, found), list(_warnings(splits)))


def _counts(split: Split, train: Split) -> dict[str, int]:
    return {
        "contexts": len(np.unique(split.get("context_hash"))),
        **({} if split is train else {"shared_contexts": int(_shared(split, train).sum())}),
        "unanswerable": int((~split.get("answerable")).sum()),
        "windows": int(split.get("windows").sum()),
        "unreachable": len(_unreachable(split)),
    }


def _shared(split: Split, train: Split) -> np.ndarray:
    return np.isin(split.get("context_hash"), train.get("context_hash"))


def _unreachable(split: Split) -> np.ndarray:
    return np.flatnonzero(split.get("answerable") & (split.get("answer_length") == 0))


def _warnings(splits: Mapping[str, Split]) -> Iterator[str]:
    train = splits["train"]
    for name, split in splits.items():
        if split is not train and (rows := _shared(split, train)).any():
            row = int(rows.argmax())
            other = int((train.get("context_hash") == split.get("context_hash")[row]).argmax())
            yield (
                f"{rows.sum():,} of {len(split):,} {name} rows ask about a context that is also in "
                f"train ({rows.mean():.1%}), so their score may overestimate that on new contexts. "
                f"For one, {split.where(row)} has the context of {train.where(other)}."
            )
        if train.get("answerable").all() and not split.get("answerable").all():
            yield f"{name} has questions with no answer, and train has none to learn that from."
    if len(lost := _unreachable(train)):
        yield (
            f"train has {count(len(lost), 'answer')} that no window holds whole, which the model "
            f"learns as no answer. For one, see {train.where(lost[0])}. Raise --window-overlap "
            "or --max-length."
        )
