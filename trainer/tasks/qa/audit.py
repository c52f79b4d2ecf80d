"""What the audit checks of questions: contexts shared with train, and answers out of reach."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from trainer.console import count
from trainer.data.schema import AuditDetails
from trainer.data.split import Split
from trainer.tasks.qa.cache import QuestionSplit, questions

_TITLES = {
    "contexts": "contexts",
    "shared_contexts": "rows whose context is in train",
    "unanswerable": "rows with no answer",
    "windows": "windows",
    "unreachable": "answers in no window",
}


def details(splits: Mapping[str, Split]) -> AuditDetails:
    own = {name: questions(split) for name, split in splits.items()}
    shared = {
        name: np.isin(split.context_hashes, own["train"].context_hashes)
        for name, split in own.items()
        if name != "train"
    }
    counts = {
        "contexts": {name: len(np.unique(split.context_hashes)) for name, split in own.items()},
        "shared_contexts": {name: int(rows.sum()) for name, rows in shared.items()},
        "unanswerable": {name: int((~split.answerable).sum()) for name, split in own.items()},
        "windows": {name: int(split.windows.sum()) for name, split in own.items()},
        "unreachable": {name: len(_unreachable(split)) for name, split in own.items()},
    }
    figures = {
        _TITLES[key]: {name: f"{number:,}" for name, number in by_split.items()}
        for key, by_split in counts.items()
    }
    return AuditDetails(counts, figures, list(_warnings(own, shared)))


def _unreachable(split: QuestionSplit) -> np.ndarray:
    return np.flatnonzero(split.answerable & (split.answer_lengths == 0))


def _warnings(
    splits: Mapping[str, QuestionSplit], shared: Mapping[str, np.ndarray]
) -> Iterator[str]:
    train = splits["train"]
    for name, rows in shared.items():
        split = splits[name]
        if rows.any():
            row = int(rows.argmax())
            other = int((train.context_hashes == split.context_hashes[row]).argmax())
            yield (
                f"{rows.sum():,} of {len(split):,} {name} rows ask about a context that is also in "
                f"train ({rows.mean():.1%}), so their score may overestimate that on new contexts. "
                f"For one, {split.where(row)} has the context of {train.where(other)}."
            )
        if train.answerable.all() and not split.answerable.all():
            yield f"{name} has questions with no answer, and train has none to learn that from."
    if len(lost := _unreachable(train)):
        yield (
            f"train has {count(len(lost), 'answer')} that no window holds whole, which the model "
            f"learns as no answer. For one, see {train.where(lost[0])}. Raise --window-overlap "
            "or --max-length."
        )
