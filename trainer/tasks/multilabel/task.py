"""Any number of labels for each row: one sigmoid for each label."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from trainer.data.corpus import Split
from trainer.data.rows import Row
from trainer.errors import UsageError
from trainer.machine.quiet import tf
from trainer.nn.encoder import Encoder
from trainer.tasks.base import Examples, Setup
from trainer.tasks.card import Card
from trainer.tasks.counts import Counts, row_counts
from trainer.tasks.labelled import LabelledTask
from trainer.tasks.mistakes import Mistake, worst_labelled
from trainer.tasks.multilabel import rules, thresholds


class MultiLabel(LabelledTask):
    PROBLEM_TYPE = "multi_label_classification"
    ABSENT_LABEL = "counts as 1.0 in score, 0 in macro_f1"

    @property
    def thresholds(self) -> Sequence[float] | None:
        """One for each label. None stands for 0.5."""
        return self.card.tuned.get("thresholds")

    def configure(self, setup: Setup) -> Card:
        card = super().configure(setup)
        if path := self.options.rules:
            card = card.with_details(rules=_read_rules(path, setup))
        if run := self.tuned_from:
            borrowed = _thresholds_of(run, setup.card_of(run), card.labels)
            card = dataclasses.replace(card, tuned={"thresholds": borrowed})
        return card

    def head_fits(self, earlier: Card) -> bool:
        """Rules are no part of the head, so they may differ."""
        return super().head_fits(dataclasses.replace(earlier, details=self.card.details))

    def fingerprints(self) -> dict[str, Any]:
        return {"rules": self._rules_text, "thresholds_from": self.thresholds}

    @property
    def tuned_from(self) -> str | None:
        return self.options.thresholds_from

    def examples(self, split: Split, rows: np.ndarray, seed: int, epoch: int) -> Examples:
        truth, options = split.targets(rows), self.options
        odds = (len(split) - split.label_counts) / np.maximum(split.label_counts, 1)
        positive, negative = np.clip(odds, 1, options.positive_weight), 1.0
        if options.loss == "focal":
            positive, negative = positive * options.focal_alpha, 1 - options.focal_alpha
        targets = {
            "signs": np.where(truth, -1, 1).astype(np.float32),
            "weights": np.where(truth, positive, negative).astype(np.float32),
        }
        return Examples(split.take(rows), targets, truth.size)

    def loss(self, encoder: Encoder, targets: Mapping[str, tf.Tensor]) -> tf.Tensor:
        gamma = self.options.focal_gamma if self.options.loss == "focal" else 0
        terms = sigmoid_loss(self.logits(encoder, len(self.card.labels)) * targets["signs"], gamma)
        return terms * targets["weights"]

    def infer(self, encoder: Encoder) -> tf.Tensor:
        return tf.sigmoid(self.logits(encoder, len(self.card.labels)))

    def output_bias(self, train: Split) -> np.ndarray | None:
        odds = (train.label_counts + 0.5) / (len(train) - train.label_counts + 0.5)
        return np.log(odds) if self.options.prior_bias else None

    @property
    def choices(self) -> tuple[str, ...]:
        return ("thresholds",) if self.options.tune_thresholds and not self.thresholds else ()

    def choose(self, outputs: np.ndarray, dev: Split) -> dict[str, Any]:
        if not self.choices:
            return {}
        rows = np.arange(len(dev))
        return {
            "thresholds": thresholds.tune(self._with_rules(outputs, dev, rows), dev.targets(rows))
        }

    def cross_tuned(self, outputs: np.ndarray, dev: Split) -> np.ndarray | None:
        rows, odd = np.arange(len(dev)), dev.groups % 2 == 1
        if not odd.any():
            return None
        scores, truth = self._with_rules(outputs, dev, rows), dev.targets(rows)
        decided = np.empty_like(outputs)
        for half in (odd, ~odd):
            theirs = thresholds.tune(scores[~half], truth[~half])
            decided[half] = scores[half] > np.array(theirs, np.float32)
        return decided

    def decide(self, outputs: np.ndarray) -> np.ndarray:
        return outputs > np.array(self.thresholds or 0.5, np.float32)

    def predictions(self, outputs: np.ndarray, rows: Sequence[Row]) -> list[dict[str, Any]]:
        if self._rules:
            fired = rules.firings(self._rules, (row.text for row in rows))
            outputs = rules.applied(self._rules, fired, outputs)
        labels = self.card.labels
        return [
            {"labels": [labels[i] for i in np.flatnonzero(chosen)], "scores": self.scores(row)}
            for chosen, row in zip(self.decide(outputs), outputs, strict=True)
        ]

    def metrics(self, outputs: np.ndarray, split: Split, rows: np.ndarray) -> dict[str, Any]:
        counts = Counts.of(split.targets(rows), self.decide(self._with_rules(outputs, split, rows)))
        per_label = counts.per_label(split.labels)
        for label, threshold in zip(self.card.labels, self.thresholds or (), strict=False):
            per_label[label]["threshold"] = threshold
        return {
            "examples": len(rows),
            "score": float(counts.cail_score()),
            "micro_f1": float(counts.micro_f1()),
            "macro_f1": float(counts.f1().mean()),
            "per_label": per_label,
        } | ({"rules": self._rule_effects(outputs, split, rows)} if self._rules else {})

    def row_statistics(self, outputs: np.ndarray, split: Split, rows: np.ndarray) -> np.ndarray:
        return row_counts(split.targets(rows), self.decide(self._with_rules(outputs, split, rows)))

    def headline(self, totals: np.ndarray) -> np.ndarray:
        return Counts.from_totals(totals).cail_score()

    def mistakes(self, outputs: np.ndarray, split: Split, most: int) -> list[Mistake]:
        outputs = self._with_rules(outputs, split, np.arange(len(split)))
        return worst_labelled(outputs, self.decide(outputs), split, most)

    def export_details(self) -> dict[str, Any]:
        """Each threshold is the highest float32 score at which its label is not yet chosen."""
        exact = np.array(self.thresholds or [0.5] * len(self.card.labels), np.float32)
        return {"thresholds": exact.tolist(), "rules": self._rules_text}

    def export_warnings(self) -> list[str]:
        warning = (
            "this model has rules, which read text and so are not in the network. They are in "
            "export.json: apply them in your server, or its labels differ from `predict`'s."
        )
        return [warning] if self._rules_text else []

    @property
    def _rules_text(self) -> str:
        return self.card.details.get("rules", "")

    def _fired(self, split: Split, rows: np.ndarray) -> np.ndarray:
        return rules.split_firings(self._rules, self._rules_text, split)[rows]

    @cached_property
    def _rules(self) -> list[rules.Rule]:
        return rules.parse(self._rules_text, self.card.labels, "the model's rules")

    def _with_rules(self, outputs: np.ndarray, split: Split, rows: np.ndarray) -> np.ndarray:
        if not self._rules:
            return outputs
        fired = self._fired(split, rows)
        return rules.applied(self._rules, fired, outputs)

    def _rule_effects(
        self, outputs: np.ndarray, split: Split, rows: np.ndarray
    ) -> list[dict[str, Any]]:
        """A rule's effect is the score with it less the score with all the other rules."""
        truth, fired = split.targets(rows), self._fired(split, rows)

        def score(firing: np.ndarray) -> float:
            chosen = self.decide(rules.applied(self._rules, firing, outputs))
            return float(Counts.of(truth, chosen).cail_score())

        with_all, numbers = score(fired), np.arange(len(self._rules))
        return [
            {
                "line": rule.line,
                "label": self.card.labels[rule.label],
                "pattern": rule.pattern.compiled.pattern,
                "fired": int(hits.sum()),
                "precision": float(truth[hits, rule.label].mean()) if hits.any() else None,
                "effect": with_all - score(fired & (numbers != number)),
            }
            for number, (rule, hits) in enumerate(zip(self._rules, fired.T, strict=True))
        ]


def _read_rules(path: str, setup: Setup) -> str:
    corpus, text = setup.corpus, rules.read(path)
    parsed = rules.parse(text, corpus.labels, path)
    if not parsed:
        raise UsageError(f"{path} has no rules. Write lines such as `{corpus.labels[0]}: pattern`.")
    for split in filter(None, (corpus.dev, corpus.test)):  # A slow one fails now, and not later.
        rules.split_firings(parsed, text, split)
    return text


def _thresholds_of(run: str, card: Card, labels: Sequence[str]) -> list[float]:
    """Another run's thresholds, in the order of `labels`."""
    if not card.tuned.get("thresholds"):
        raise UsageError(f"--thresholds-from {run}: that run tuned no thresholds. Give it --dev.")
    known = dict(zip(card.labels, card.tuned["thresholds"], strict=True))
    if missing := [label for label in labels if label not in known]:
        raise UsageError(
            f"--thresholds-from {run} has no threshold for {', '.join(missing[:5])}. "
            "Give both runs the same --labels."
        )
    return [known[label] for label in labels]


def sigmoid_loss(wrongness: tf.Tensor, gamma: float) -> tf.Tensor:
    """Cross-entropy, from the logit of the wrong answer; with a `gamma`, focal loss.

    The factor (1 - p)^gamma is worked out from logs, so neither it nor its gradient overflows.
    """
    terms = tf.nn.softplus(wrongness)
    return terms * tf.exp(-gamma * tf.nn.softplus(-wrongness)) if gamma else terms
