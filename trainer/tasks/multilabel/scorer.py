"""Chooses labels by thresholds and rules, tunes those thresholds, and scores the result."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from trainer.data.split import Split
from trainer.tasks import calibration
from trainer.tasks.calibration import Calibration
from trainer.tasks.counts import Counts
from trainer.tasks.label_scorer import LabelScorer, belief, cross_entropies
from trainer.tasks.multilabel import rules, thresholds
from trainer.tasks.row_blocks import compressed, row_blocks

_LEAST_CLAIM = 0.1  # Most scores are near 0 and right, and would hide the error of the others.


class LabelSetScorer(LabelScorer):
    ONE_LABEL = False

    @property
    def absent_label(self) -> str:
        way = "counts as 1.0 in" if self.absent_is_perfect else "left out of"
        return f"{way} score, 0 in macro_f1"

    @property
    def thresholds(self) -> Sequence[float] | None:
        """One for each label. None stands for 0.5."""
        return self.card.tuned.get("thresholds")

    @property
    def absent_is_perfect(self) -> bool:
        return (self.options.absent_labels or self.card.details.get("absent_labels")) == "perfect"

    @property
    def rules_text(self) -> str:
        return self.card.details.get("rules", "")

    @cached_property
    def known_rules(self) -> list[rules.Rule]:
        return rules.parse(self.rules_text, self.card.labels, "the model's rules")

    @property
    def choices(self) -> tuple[str, ...]:
        return ("thresholds",) if self.options.tune_thresholds and not self.thresholds else ()

    def tune(self, outputs: np.ndarray, split: Split, rows: np.ndarray) -> dict[str, Any]:
        blocks = self.blocks(outputs, split, rows)
        return {"thresholds": thresholds.tune(blocks, self.absent_is_perfect)}

    def decided(self, outputs: np.ndarray, split: Split, rows: np.ndarray) -> np.ndarray:
        blocks = self.blocks(outputs, split, rows)
        parts = (self.decide(found).astype(np.float32) for found, _ in blocks)
        if outputs.dtype == object:
            parts = (compressed(self.to_bytes(each), np.full(len(each), np.nan)) for each in parts)
        return np.concatenate(list(parts))

    def from_bytes(self, levels: np.ndarray) -> np.ndarray:
        return thresholds.from_levels(levels)

    def to_bytes(self, probabilities: np.ndarray) -> np.ndarray:
        return thresholds.to_levels(probabilities)

    def probabilities(self, outputs: np.ndarray, split: Split, rows: np.ndarray) -> np.ndarray:
        """With 1 for each label whose rule fires."""
        found = self.expanded(outputs)
        if not self.known_rules:
            return found
        return rules.applied(self.known_rules, self._fired(split, rows), found)

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        return probabilities > self._cutoffs

    def metrics(self, outputs: np.ndarray, split: Split, rows: np.ndarray) -> dict[str, Any]:
        counts = self.counts(outputs, split, rows)
        per_label = counts.per_label(split.labels)
        for label, threshold in zip(self.card.labels, self.thresholds or (), strict=False):
            per_label[label]["threshold"] = threshold
        return {
            "examples": len(rows),
            **self.count_metrics(counts),
            "per_label": per_label,
        } | (
            {"rules": self._rule_effects(outputs, split, rows, counts)} if self.known_rules else {}
        )

    def count_metrics(self, counts: Counts) -> dict[str, float]:
        return {
            "score": float(counts.score(self.absent_is_perfect)),
            "micro_f1": float(counts.micro_f1()),
            "macro_f1": float(counts.f1().mean()),
        }

    def row_losses(self, probabilities: np.ndarray, split: Split, rows: np.ndarray) -> np.ndarray:
        """A mean over the model's labels, with none of the weights that training may use."""
        holders, labels = split.positives(rows)
        known = labels < len(self.card.labels)
        of_truth, positives = 1 - probabilities, (holders[known], labels[known])
        of_truth[positives] = probabilities[positives]
        return cross_entropies(of_truth).mean(axis=1)

    def majority(self, train: Split) -> np.ndarray:
        return np.flatnonzero(2 * train.label_counts > len(train))

    def headline(self, totals: np.ndarray) -> np.ndarray:
        return Counts.from_totals(totals).score(self.absent_is_perfect)

    @property
    def calibrates(self) -> bool:
        """Only along with the thresholds: under fixed ones it would change the labels chosen."""
        return bool(self.options.calibrate and self.choices)

    def fit(self, probabilities: np.ndarray, truth: np.ndarray) -> calibration.Fit:
        return calibration.of_sigmoid(probabilities, truth)

    def scaled(self, by: Calibration, probabilities: np.ndarray) -> np.ndarray:
        return by.sigmoid(probabilities)

    def claims(self, probabilities: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        cells = np.nonzero(probabilities > _LEAST_CLAIM)
        return probabilities[cells], truth[cells]

    def suspects(self, outputs: np.ndarray, split: Split, trained_on: bool) -> list[dict[str, Any]]:
        """A row is as doubtful as its least likely label, or lack of one.

        A rare label scores low even where it is right, and is seldom given by mistake. So a label
        that a row has is judged by how far the text raises its odds above the usual.
        """
        opinions = self.opinions(outputs, split, trained_on)
        truth, names = split.targets(np.arange(len(split))), np.array(split.labels, object)
        usual = np.clip(truth.mean(axis=0), 1 / (len(truth) + 2), 0.5)
        raised = opinions / (opinions + (1 - opinions) * usual / (1 - usual))
        doubts = 1 - belief(np.where(truth, raised, 1 - opinions))
        return [
            {"label": [*names[own]], "suggested": [*names[other]], "score": float(doubt)}
            for own, other, doubt in zip(truth, truth ^ (doubts > 0.5), doubts.max(1), strict=True)
        ]

    def _fired(self, split: Split, rows: np.ndarray) -> np.ndarray:
        return rules.split_firings(self.known_rules, self.rules_text, split)[rows]

    @cached_property
    def _cutoffs(self) -> np.ndarray:
        return np.array(self.thresholds or 0.5, np.float32)

    def _rule_effects(
        self, outputs: np.ndarray, split: Split, rows: np.ndarray, counts: Counts
    ) -> list[dict[str, Any]]:
        """A rule's effect is the score with it less the score with all the other rules."""
        fired, (holders, labels) = self._fired(split, rows), split.positives(rows)
        # Rules change only their own labels' counts, so only those columns are decided again.
        columns = np.unique([rule.label for rule in self.known_rules])
        truth = np.stack([np.isin(np.arange(len(rows)), holders[labels == n]) for n in columns], 1)
        cutoffs = np.broadcast_to(self._cutoffs, len(self.card.labels))[columns]
        blocks = row_blocks(len(rows), len(split.labels))
        unruled = np.concatenate([self.expanded(outputs[b])[:, columns] > cutoffs for b in blocks])
        places = columns.searchsorted([rule.label for rule in self.known_rules])

        def score(firing: np.ndarray) -> float:
            chosen = unruled.copy()
            for place, hits in zip(places, firing.T, strict=True):
                chosen[hits, place] = True
            right, predicted = counts.right.copy(), counts.predicted.copy()
            part = Counts.of(truth, chosen)
            right[columns], predicted[columns] = part.right, part.predicted
            return float(Counts(right, predicted, counts.positives).score(self.absent_is_perfect))

        with_all, numbers = score(fired), np.arange(len(self.known_rules))
        return [
            {
                "line": rule.line,
                "label": self.card.labels[rule.label],
                "pattern": rule.pattern.compiled.pattern,
                "fired": int(hits.sum()),
                "precision": float(truth[hits, places[number]].mean()) if hits.any() else None,
                "effect": with_all - score(fired & (numbers != number)),
            }
            for number, (rule, hits) in enumerate(zip(self.known_rules, fired.T, strict=True))
        ]
