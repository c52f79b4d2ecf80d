"""What the tasks whose rows have named labels share: oversampling, scores and mistakes."""

from __future__ import annotations

import dataclasses
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from trainer.console import count
from trainer.data import sources
from trainer.data.labels import listed, read_names
from trainer.data.split import Split
from trainer.errors import UsageError
from trainer.nn.architecture import TransformersClasses
from trainer.nn.weight import Weight
from trainer.tasks import linear, ranking, row_blocks
from trainer.tasks.base import Baseline, Setup, Student, sequence_classifier
from trainer.tasks.card import Card
from trainer.tasks.counts import Counts, row_counts, widened
from trainer.tasks.head_match import NEW, HeadMatch, Origin, match_labels
from trainer.tasks.mistakes import Mistake

_LEAST_PROBABILITY = np.finfo(np.float32).eps  # in a loss, as in scikit-learn's `log_loss`


class LabelledTask(Student):
    """A task with one output for each label, whose options extend `LabelOptions`."""

    PROBLEM_TYPE: str  # in transformers' config.json
    ONE_LABEL: bool  # whether each row has exactly one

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

    def repeats(self, train: Split) -> np.ndarray | None:
        cap = self.options.oversample
        return oversampled(train, cap) if cap > 1 else None

    def transformers_config(self, classes: TransformersClasses) -> dict[str, Any]:
        if self.card.head != "cls":
            return super().transformers_config(classes)
        return sequence_classifier(classes, self.PROBLEM_TYPE, self.card.labels)

    def is_large(self, split: Split) -> bool:
        """Whether scoring keeps the outputs for these rows compressed."""
        return len(split) * len(self.card.labels) > row_blocks.MOST_CELLS_IN_FP32

    def compacted(self, outputs: np.ndarray, split: Split, rows: np.ndarray) -> np.ndarray:
        if not self.is_large(split):
            return outputs
        return row_blocks.compressed(self.to_bytes(outputs), self.row_losses(outputs, split, rows))

    def packed(self, outputs: np.ndarray) -> np.ndarray:
        return row_blocks.joined(outputs) if row_blocks.is_compressed(outputs) else outputs

    def unpacked(self, packed: np.ndarray, split: Split) -> np.ndarray:
        return row_blocks.separated(packed, len(split)) if packed.ndim == 1 else packed

    @abstractmethod
    def to_bytes(self, probabilities: np.ndarray) -> np.ndarray:
        """uint8 levels from which `decide` still chooses the same labels."""

    @abstractmethod
    def from_bytes(self, levels: np.ndarray) -> np.ndarray:
        """float32 probabilities, near those that gave these levels."""

    def expanded(self, outputs: np.ndarray) -> np.ndarray:
        """[rows, labels] the network's probabilities, whether `outputs` are compacted or not."""
        is_compressed = row_blocks.is_compressed(outputs)
        return self.from_bytes(row_blocks.decompressed(outputs)) if is_compressed else outputs

    def probabilities(self, outputs: np.ndarray, split: Split, rows: np.ndarray) -> np.ndarray:
        """What labels are chosen from."""
        return self.expanded(outputs)

    @abstractmethod
    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        """[rows, labels] multi-hot."""

    def blocks(
        self, outputs: np.ndarray, split: Split, rows: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The probabilities and the multi-hot truth, for a block of `rows` at a time."""
        for block in row_blocks.row_blocks(len(rows), len(split.labels)):
            yield self.probabilities(outputs[block], split, rows[block]), split.targets(rows[block])

    def counts(self, outputs: np.ndarray, split: Split, rows: np.ndarray) -> Counts:
        blocks = self.blocks(outputs, split, rows)
        return Counts.summed(Counts.of(truth, self.decide(found)) for found, truth in blocks)

    @abstractmethod
    def count_metrics(self, counts: Counts) -> dict[str, float]:
        """The metrics that follow from each label's counts."""

    @abstractmethod
    def row_losses(self, probabilities: np.ndarray, split: Split, rows: np.ndarray) -> np.ndarray:
        """float32 [rows] cross-entropies, or 0 for a row that `rows_with_loss` does not count."""

    def rows_with_loss(self, split: Split, rows: np.ndarray) -> int:
        return len(rows)

    @property
    def ranked_labels(self) -> slice:
        """Those that ROC AUC and average precision are a mean over."""
        return slice(None)

    def raw_metrics(self, outputs: np.ndarray, split: Split, rows: np.ndarray) -> dict[str, float]:
        if row_blocks.is_compressed(outputs):  # Its rounded probabilities would rank wrongly.
            losses, ranked = row_blocks.losses(outputs), {}
        else:
            losses, truth = self.row_losses(outputs, split, rows), split.targets(rows)
            found = widened(self.probabilities(outputs, split, rows), truth)
            ranked = ranking.macro(found[:, self.ranked_labels], truth[:, self.ranked_labels])
        counted = self.rows_with_loss(split, rows)
        return ({"loss": float(losses.sum(dtype=float) / counted)} if counted else {}) | ranked

    def why_undefined(self, metric: str, split: Split) -> str | None:
        if metric == "loss" and not self.rows_with_loss(split, np.arange(len(split))):
            return "none of their labels is in the training data. Check the labels' names"
        if metric not in ranking.METRICS:
            return None
        if self.is_large(split):
            most = row_blocks.MOST_CELLS_IN_FP32 // len(self.card.labels)
            return (
                f"it needs every probability in memory, which limits {len(self.card.labels):,} "
                f"labels to {count(most, 'row')}. Use fewer dev rows, or another metric"
            )
        positives = split.label_counts[self.ranked_labels]
        if not ((positives > 0) & (positives < len(split))).any():
            return (
                f"it needs rows with and without {listed(split.labels[self.ranked_labels], 3)}. "
                "Add such rows, or choose another metric"
            )
        return None

    def majority_in_words(self, majority: np.ndarray) -> str:
        return listed(self.card.labels[place] for place in majority) or "no label"

    def baseline(self, majority: np.ndarray, split: Split, rows: np.ndarray) -> dict[str, Any]:
        """`majority` has the places of the labels that every row gets."""
        positives = np.bincount(split.positives(rows)[1], minlength=len(split.labels))
        chosen = np.isin(np.arange(len(positives)), majority)
        counted = self.count_metrics(Counts(positives * chosen, len(rows) * chosen, positives))
        return counted | ranking.by_chance(positives[self.ranked_labels], len(rows))

    def linear_baselines(self, train: Split, splits: Mapping[str, Split]) -> dict[str, Baseline]:
        splits = {name: split for name, split in splits.items() if not self.is_large(split)}
        if not splits or len(train.labels) > linear.MOST_LABELS:
            return {}
        model = linear.Linear(train, balanced=not self.ONE_LABEL)
        some = f"{len(model.rows):,} of the " * (len(model.rows) < len(train))
        words = f"by TF-IDF and a linear SVM, fitted on {some}{count(len(train), 'training row')}"
        return {
            name: Baseline(words, partial(self._margin_metrics, model.margins(split), split))
            for name, split in splits.items()
        }

    def _margin_metrics(
        self, margins: np.ndarray, split: Split, rows: np.ndarray
    ) -> dict[str, Any]:
        margins, truth = margins[rows], split.targets(rows)
        chosen = self.decide(margins) if self.ONE_LABEL else margins > 0
        found, ranked = widened(margins, truth), self.ranked_labels
        counted = self.count_metrics(Counts.of(truth, chosen))
        return counted | ranking.macro(found[:, ranked], truth[:, ranked])

    def row_statistics(self, outputs: np.ndarray, split: Split, rows: np.ndarray) -> np.ndarray:
        chosen = self.decide(self.probabilities(outputs, split, rows))
        return row_counts(split.targets(rows), chosen)

    def mistakes(self, outputs: np.ndarray, split: Split, most: int) -> list[Mistake]:
        """The rows whose wrong labels are farthest from the truth, with each text only once."""

        def compared(rows: np.ndarray, outputs: np.ndarray) -> Iterator[list[np.ndarray]]:
            for found, truth in self.blocks(outputs, split, rows):
                yield [widened(found, truth), widened(self.decide(found), truth), truth]

        distances, wrong = [], []
        for found, chosen, truth in compared(np.arange(len(split)), outputs):
            distances.append((np.abs(truth - found) * (truth != chosen)).sum(axis=1))
            wrong.append((truth != chosen).any(axis=1))
        order = np.argsort(-np.concatenate(distances), kind="stable")
        order = order[np.concatenate(wrong)[order]]
        firsts = np.sort(np.unique(split.folded_hashes[order], return_index=True)[1])

        def mistake(row: int) -> Mistake:
            (found,), (chosen,), (truth,) = next(compared(np.array([row]), outputs[[row]]))
            expected, predicted = (
                tuple(f"{split.labels[i]} ({found[i]:.2f})" for i in np.flatnonzero(marks))
                for marks in (truth, chosen)
            )
            return Mistake(row, expected, predicted)

        return list(map(mistake, order[firsts[:most]].tolist()))

    def scores(self, probabilities: np.ndarray) -> dict[str, float]:
        """Each label's probability in one row, with no more digits than fp32 holds."""
        return {k: float(str(p)) for k, p in zip(self.card.labels, probabilities, strict=True)}


def cross_entropies(probabilities: np.ndarray) -> np.ndarray:
    """From the probabilities that a model gave to the right answers."""
    return -np.log(np.maximum(probabilities, _LEAST_PROBABILITY))


def oversampled(split: Split, cap: int) -> np.ndarray:
    """Each row's repeats: the root of how much rarer its rarest label is than the commonest."""
    counts = split.label_counts
    wanted = np.clip(np.rint(np.sqrt(counts.max() / np.maximum(counts, 1))), 1, cap).astype(int)
    repeats, (rows, labels) = np.ones(len(split), int), split.positives(np.arange(len(split)))
    np.maximum.at(repeats, rows, wanted[labels])
    return repeats
