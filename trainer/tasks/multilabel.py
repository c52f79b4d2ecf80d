"""Any number of labels for each row: one sigmoid for each label."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from trainer.data.corpus import Split
from trainer.machine.quiet import tf
from trainer.nn.encoder import Encoder
from trainer.tasks import rules, thresholds
from trainer.tasks.base import Draw, Examples, Task
from trainer.tasks.counts import Counts, tallies
from trainer.tasks.mistakes import Mistake, worst_labelled


class MultiLabel(Task):
    ABSENT_LABEL = "counts as 1.0 in score, 0 in macro_f1"

    def examples(self, split: Split, rows: np.ndarray, draw: Draw) -> Examples:
        truth, recipe = split.targets(rows), self.recipe
        odds = (len(split) - split.label_counts) / np.maximum(split.label_counts, 1)
        positive, negative = np.clip(odds, 1, recipe.positive_weight), 1.0
        if recipe.loss == "focal":
            positive, negative = positive * recipe.focal_alpha, 1 - recipe.focal_alpha
        targets = {
            "signs": np.where(truth, -1, 1).astype(np.float32),
            "weights": np.where(truth, positive, negative).astype(np.float32),
        }
        return Examples(split.take(rows), targets, truth.size)

    def loss(self, encoder: Encoder, targets: Mapping[str, tf.Tensor]) -> tf.Tensor:
        gamma = self.recipe.focal_gamma if self.recipe.loss == "focal" else 0
        terms = sigmoid_loss(self.logits(encoder) * targets["signs"], gamma)
        return terms * targets["weights"]

    def infer(self, encoder: Encoder) -> tf.Tensor:
        return tf.sigmoid(self.logits(encoder))

    def output_bias(self, train: Split) -> np.ndarray | None:
        odds = (train.label_counts + 0.5) / (len(train) - train.label_counts + 0.5)
        return np.log(odds) if self.recipe.prior_bias else None

    @property
    def choices(self) -> tuple[str, ...]:
        return ("thresholds",) if self.recipe.tune_thresholds and not self.card.thresholds else ()

    def choose(self, outputs: np.ndarray, dev: Split) -> dict[str, Any]:
        if not self.choices:
            return {}
        rows = np.arange(len(dev))
        return {"thresholds": thresholds.tune(self._ruled(outputs, dev, rows), dev.targets(rows))}

    def cross_tuned(self, outputs: np.ndarray, dev: Split) -> np.ndarray | None:
        rows, odd = np.arange(len(dev)), dev.groups % 2 == 1
        if not odd.any():
            return None
        ruled, truth = self._ruled(outputs, dev, rows), dev.targets(rows)
        decided = np.empty_like(outputs)
        for half in (odd, ~odd):
            theirs = thresholds.tune(ruled[~half], truth[~half])
            decided[half] = ruled[half] > np.array(theirs, np.float32)
        return decided

    def decide(self, outputs: np.ndarray) -> np.ndarray:
        return outputs > np.array(self.card.thresholds or 0.5, np.float32)

    def records(self, outputs: np.ndarray, texts: Sequence[str] = ()) -> list[dict[str, Any]]:
        if self._rules and texts:
            outputs = rules.applied(self._rules, rules.firings(self._rules, texts), outputs)
        labels = self.card.labels
        return [
            {"labels": [labels[i] for i in np.flatnonzero(chosen)], "scores": self._scores(row)}
            for chosen, row in zip(self.decide(outputs), outputs, strict=True)
        ]

    def metrics(self, outputs: np.ndarray, split: Split, rows: np.ndarray) -> dict[str, Any]:
        counts = Counts.of(split.targets(rows), self.decide(self._ruled(outputs, split, rows)))
        per_label = counts.per_label(split.labels)
        for label, threshold in zip(self.card.labels, self.card.thresholds or (), strict=False):
            per_label[label]["threshold"] = threshold
        return {
            "examples": len(rows),
            "score": float(counts.cail_score()),
            "micro_f1": float(counts.micro_f1()),
            "macro_f1": float(counts.f1().mean()),
            "per_label": per_label,
        } | ({"rules": self._rule_effects(outputs, split, rows)} if self._rules else {})

    def tallies(self, outputs: np.ndarray, split: Split, rows: np.ndarray) -> np.ndarray:
        return tallies(split.targets(rows), self.decide(self._ruled(outputs, split, rows)))

    def headline(self, totals: np.ndarray) -> np.ndarray:
        return Counts.from_totals(totals).cail_score()

    def mistakes(self, outputs: np.ndarray, split: Split, most: int) -> list[Mistake]:
        outputs = self._ruled(outputs, split, np.arange(len(split)))
        return worst_labelled(outputs, self.decide(outputs), split, most)

    @cached_property
    def _rules(self) -> list[rules.Rule]:
        return rules.parse(self.card.rules, self.card.labels, "the model's rules")

    def _ruled(self, outputs: np.ndarray, split: Split, rows: np.ndarray) -> np.ndarray:
        if not self._rules:
            return outputs
        fired = rules.firings(self._rules, map(split.text, rows))
        return rules.applied(self._rules, fired, outputs)

    def _rule_effects(
        self, outputs: np.ndarray, split: Split, rows: np.ndarray
    ) -> list[dict[str, Any]]:
        """A rule's effect is the score with it less the score with all the other rules."""
        truth, fired = split.targets(rows), rules.firings(self._rules, map(split.text, rows))

        def score(firing: np.ndarray) -> float:
            chosen = self.decide(rules.applied(self._rules, firing, outputs))
            return float(Counts.of(truth, chosen).cail_score())

        with_all, numbers = score(fired), np.arange(len(self._rules))
        return [
            {
                "line": rule.line,
                "label": self.card.labels[rule.label],
                "pattern": rule.pattern.compiled.pattern,
                "fired": int(its.sum()),
                "precision": float(truth[its, rule.label].mean()) if its.any() else None,
                "effect": with_all - score(fired & (numbers != number)),
            }
            for number, (rule, its) in enumerate(zip(self._rules, fired.T, strict=True))
        ]


def sigmoid_loss(wrongness: tf.Tensor, gamma: float) -> tf.Tensor:
    """Cross-entropy, from the logit of the wrong answer; with a `gamma`, focal loss.

    The factor (1 - p)^gamma is worked out from logs, so neither it nor its gradient overflows.
    """
    terms = tf.nn.softplus(wrongness)
    return terms * tf.exp(-gamma * tf.nn.softplus(-wrongness)) if gamma else terms
