"""What the tasks whose rows have named labels share: their names, their head, oversampling."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Self

import numpy as np

from trainer.console import count
from trainer.data import sources
from trainer.data.labels import read_names
from trainer.data.split import Split
from trainer.errors import UsageError
from trainer.nn.weight import Weight
from trainer.tasks.base import Setup, Student, Training
from trainer.tasks.card import Card
from trainer.tasks.exporter import Exporter
from trainer.tasks.head_match import NEW, HeadMatch, Origin, match_labels


class LabelledTask(Student):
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

    def head_match(self, earlier: Card, head: Sequence[Weight]) -> HeadMatch | None:
        """Each label keeps its row of the output layer, also from another task with labels."""
        card = self.card
        if earlier.head != card.head or not issubclass(earlier.spec.task_class(), LabelledTask):
            return None
        places, remarks = match_labels(card.labels, earlier.labels, card.labels_are_listed)
        if (places == NEW).all():
            return None
        if earlier.task != card.task:
            remarks = (f"It was for --task {earlier.task}.", *remarks)
        return HeadMatch({w.name: Origin(w.name, places) for w in head if w.is_output}, remarks)

    def for_training(self, train: Split) -> Self:
        cap = self.options.oversample
        repeats = oversampled(train, cap) if cap > 1 else None
        return dataclasses.replace(self, training=Training(repeats))

    @property
    def exporter(self) -> Exporter:
        if self.card.head != "cls":
            return Exporter()
        config = {"problem_type": self.PROBLEM_TYPE}
        return Exporter(kind="sequence_classifier", outputs=self.card.labels, config=config)


def oversampled(split: Split, cap: int) -> np.ndarray:
    """Each row's repeats: the root of how much rarer its rarest label is than the commonest."""
    counts = split.label_counts
    wanted = np.clip(np.rint(np.sqrt(counts.max() / np.maximum(counts, 1))), 1, cap).astype(int)
    repeats, (rows, labels) = np.ones(len(split), int), split.positives(np.arange(len(split)))
    np.maximum.at(repeats, rows, wanted[labels])
    return repeats
