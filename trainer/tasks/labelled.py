"""What the tasks whose rows have named labels share: oversampling, and names for reports."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from trainer.console import count
from trainer.data import sources
from trainer.data.labels import read_names
from trainer.data.split import Split
from trainer.errors import UsageError
from trainer.nn.architecture import TransformersClasses
from trainer.tasks.base import Setup, Task, sequence_classifier
from trainer.tasks.card import Card


class LabelledTask(Task):
    """A task with one output for each label, whose options extend `LabelOptions`."""

    PROBLEM_TYPE: str  # in transformers' config.json

    def configure(self, setup: Setup) -> Card:
        path, labels = self.options.label_names, self.card.labels
        if path is None:
            return self.card
        if setup.corpus.settings.labels is None:
            raise UsageError("--label-names goes line by line with --labels. Add --labels FILE.")
        files = sources.find(path)
        names = tuple(name for file in files for name in read_names(file, setup.read.encoding))
        if len(names) != len(labels):
            raise UsageError(
                f"--label-names {path} has {count(len(names), 'name')} for {len(labels)} labels. "
                "Write one for each line of --labels, in the same order."
            )
        return dataclasses.replace(self.card, label_names=names)

    def repeats(self, train: Split) -> np.ndarray | None:
        cap = self.options.oversample
        return oversampled(train, cap) if cap > 1 else None

    def transformers_config(self, classes: TransformersClasses) -> dict[str, Any]:
        if self.card.head != "cls":
            return super().transformers_config(classes)
        return sequence_classifier(classes, self.PROBLEM_TYPE, self.card.labels)

    def scores(self, probabilities: np.ndarray) -> dict[str, float]:
        """Each label's probability in one row, with no more digits than fp32 holds."""
        return {k: float(str(p)) for k, p in zip(self.card.labels, probabilities, strict=True)}


def oversampled(split: Split, cap: int) -> np.ndarray:
    """Each row's repeats: the root of how much rarer its rarest label is than the commonest."""
    counts = split.label_counts
    wanted = np.clip(np.rint(np.sqrt(counts.max() / np.maximum(counts, 1))), 1, cap).astype(int)
    repeats, (rows, labels) = np.ones(len(split), int), split.positives(np.arange(len(split)))
    np.maximum.at(repeats, rows, wanted[labels])
    return repeats
