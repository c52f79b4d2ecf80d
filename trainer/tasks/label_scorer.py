"""What scoring shares between the tasks whose rows have named labels."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from trainer.console import count
from trainer.data.labels import listed
from trainer.data.split import Split
from trainer.tasks import calibration, linear, ranking, row_blocks
from trainer.tasks.calibration import Calibration
from trainer.tasks.counts import Counts, row_counts, widened
from trainer.tasks.scorer import CALIBRATED, CALIBRATION, Baseline, Mistake, Scorer

_LEAST_PROBABILITY = np.finfo(np.float32).eps  # in a loss, as in scikit-learn's `log_loss`


class LabelScorer(Scorer):
    """A row's output is each label's probability."""

    ONE_LABEL: bool  # whether each row has exactly one

    def is_large(self, split: Split) -> bool:
        """Whether scoring keeps the outputs for these rows compressed."""
        return len(split) * len(self.card.labels) > row_blocks.MOST_CELLS_IN_FP32

    def compacted(self, outputs: np.ndarray, split: Split, rows: np.ndarray) -> np.ndarray:
        if values := self.card.tuned.get(CALIBRATION):
            outputs = self.scaled(Calibration(**values), outputs)
        if not self.is_large(split):
            return outputs
        return row_blocks.compressed(self.to_bytes(outputs), self.row_losses(outputs, split, rows))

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

    def baseline(self, majority: np.ndarray, split: Split) -> Baseline:
        """`majority` has the places of the labels that every row gets."""

        def metrics(rows: np.ndarray) -> dict[str, Any]:
            positives = np.bincount(split.positives(rows)[1], minlength=len(split.labels))
            chosen = np.isin(np.arange(len(positives)), majority)
            counted = self.count_metrics(Counts(positives * chosen, len(rows) * chosen, positives))
            return counted | ranking.by_chance(positives[self.ranked_labels], len(rows))

        return Baseline(listed(self.card.labels[at] for at in majority) or "no label", metrics)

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

    def statistics(self, outputs: np.ndarray, split: Split, rows: np.ndarray) -> np.ndarray:
        chosen = self.decide(self.probabilities(outputs, split, rows))
        return row_counts(split.targets(rows), chosen)

    def wrong_rows(self, outputs: np.ndarray, split: Split, rows: np.ndarray) -> list[Mistake]:
        names, found, done = np.array(split.labels, object), [], 0
        for probabilities, truth in self.blocks(outputs, split, rows):
            chosen = widened(self.decide(probabilities), truth)
            for at in np.flatnonzero((chosen != truth).any(axis=1)):
                labels = tuple(names[truth[at]]), tuple(names[chosen[at]])
                found.append(Mistake(int(rows[done + at]), *labels))
            done += len(truth)
        return found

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

    # Calibration

    @abstractmethod
    def fit(self, probabilities: np.ndarray, truth: np.ndarray) -> calibration.Fit:
        """From two [rows, labels]."""

    @abstractmethod
    def scaled(self, by: Calibration, probabilities: np.ndarray) -> np.ndarray:
        """What the network would give with that in its output layer."""

    @abstractmethod
    def claims(self, probabilities: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The scores by which calibration is judged, and whether each came true."""

    def calibration_sample(self, split: Split) -> np.ndarray | None:
        if not self.is_large(split):
            return None
        most = max(calibration.MOST_CELLS // len(self.card.labels), calibration.FEWEST_ROWS)
        return np.sort(np.random.default_rng(0).permutation(len(split))[:most])

    def calibrate(self, outputs: np.ndarray, split: Split, rows: np.ndarray) -> dict[str, Any]:
        fit = self.fit(outputs, split.targets(rows)[:, : outputs.shape[1]])
        return {CALIBRATION: fit.calibration._asdict()} if fit.helps else {}

    def trust(
        self, outputs: np.ndarray, split: Split, rows: np.ndarray, fitted_here: bool
    ) -> dict[str, Any]:
        """Rows that calibrated the model are scored in halves, each as the other would have it."""
        values = self.card.tuned.get(CALIBRATION) or self.card.tuned.get(CALIBRATED)
        crossed = bool(values and fitted_here) and not row_blocks.is_compressed(outputs)
        if crossed:
            truth, own = split.targets(rows)[:, : outputs.shape[1]], outputs
            odd, outputs = split.subset(rows).groups % 2 == 1, outputs.copy()
            for half in (odd, ~odd):
                outputs[half] = self.scaled(self.fit(own[~half], truth[~half])[0], own[half])
        found = calibration.reliability(self.claims(*b) for b in self.blocks(outputs, split, rows))
        return {CALIBRATION: found and found | {"applied": values, "cross_fitted": crossed}}

    # Labels that may be wrong

    def opinions(self, outputs: np.ndarray, split: Split, trained_on: bool) -> np.ndarray:
        """[opinions, rows, labels] the model's probabilities, and perhaps a linear model's.

        A model can learn a wrong label by heart. The linear one has not seen the row's own.
        """
        rows = np.arange(len(split))
        truth = split.targets(rows)
        found = [widened(self.probabilities(outputs, split, rows), truth)]
        if trained_on and (margins := linear.out_of_fold(split, not self.ONE_LABEL)) is not None:
            second = calibration.from_logits(margins, self.ONE_LABEL)
            found.append(self.scaled(self.fit(second, truth).calibration, second))
        return np.stack(found)


def belief(opinions: np.ndarray) -> np.ndarray:
    """The geometric mean, so that one firm doubt is not outvoted."""
    return opinions.prod(axis=0, dtype=float) ** (1 / len(opinions))


def cross_entropies(probabilities: np.ndarray) -> np.ndarray:
    """From the probabilities that a model gave to the right answers."""
    return -np.log(np.maximum(probabilities, _LEAST_PROBABILITY))
