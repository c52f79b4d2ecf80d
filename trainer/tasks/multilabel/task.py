"""Any number of labels for each row: one sigmoid for each label."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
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
from trainer.tasks.counts import Counts
from trainer.tasks.labelled import LabelledTask, cross_entropies
from trainer.tasks.multilabel import rules, thresholds
from trainer.tasks.published import MULTI_LABEL
from trainer.tasks.row_blocks import compressed, row_blocks


class MultiLabel(LabelledTask):
    PROBLEM_TYPE = MULTI_LABEL
    ONE_LABEL = False

    @property
    def absent_label(self) -> str:
        way = "counts as 1.0 in" if self._absent_is_perfect else "left out of"
        return f"{way} score, 0 in macro_f1"

    @property
    def thresholds(self) -> Sequence[float] | None:
        """One for each label. None stands for 0.5."""
        return self.card.tuned.get("thresholds")

    def configure(self, setup: Setup) -> Card:
        card = super().configure(setup)
        if self._absent_is_perfect:
            card = card.with_details(absent_labels="perfect")
        if path := self.options.rules:
            card = card.with_details(rules=_read_rules(path, setup))
        if run := self.tuned_from:
            borrowed = _thresholds_of(run, setup.card_of(run), card.labels)
            card = dataclasses.replace(card, tuned={"thresholds": borrowed})
        return card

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

    def label_loss(self, logits: tf.Tensor, targets: Mapping[str, tf.Tensor]) -> tf.Tensor:
        gamma = self.options.focal_gamma if self.options.loss == "focal" else 0
        return sigmoid_loss(logits * targets["signs"], gamma) * targets["weights"]

    def divergence(self, logits: tf.Tensor, teacher: tf.Tensor) -> tf.Tensor:
        softplus = tf.nn.softplus
        return softplus(logits) - softplus(teacher) + tf.sigmoid(teacher) * (teacher - logits)

    def infer(self, encoder: Encoder) -> tf.Tensor:
        return tf.sigmoid(self.label_logits(encoder))

    def output_bias(self, train: Split) -> np.ndarray | None:
        odds = (train.label_counts + 0.5) / (len(train) - train.label_counts + 0.5)
        return np.log(odds) if self.options.prior_bias else None

    @property
    def choices(self) -> tuple[str, ...]:
        return ("thresholds",) if self.options.tune_thresholds and not self.thresholds else ()

    def choose(self, outputs: np.ndarray, dev: Split) -> dict[str, Any]:
        if not self.choices:
            return {}
        blocks = self.blocks(outputs, dev, np.arange(len(dev)))
        return {"thresholds": thresholds.tune(blocks, self._absent_is_perfect)}

    def cross_tuned(self, outputs: np.ndarray, dev: Split) -> np.ndarray | None:
        rows, odd = np.arange(len(dev)), dev.groups % 2 == 1
        if not odd.any():
            return None

        def of(half: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
            return self.blocks(outputs[half], dev, half)

        def kept(decided: np.ndarray) -> np.ndarray:
            no_loss = np.full(len(decided), np.nan)
            return compressed(self.to_bytes(decided), no_loss) if self.is_large(dev) else decided

        parts = []
        for half, other in ((rows[odd], rows[~odd]), (rows[~odd], rows[odd])):
            theirs = np.array(thresholds.tune(of(other), self._absent_is_perfect), np.float32)
            parts += [kept((found > theirs).astype(np.float32)) for found, _ in of(half)]
        return np.concatenate(parts)[np.argsort(np.concatenate([rows[odd], rows[~odd]]))]

    def from_bytes(self, levels: np.ndarray) -> np.ndarray:
        return thresholds.from_levels(levels)

    def to_bytes(self, probabilities: np.ndarray) -> np.ndarray:
        return thresholds.to_levels(probabilities)

    def probabilities(self, outputs: np.ndarray, split: Split, rows: np.ndarray) -> np.ndarray:
        """With 1 for each label whose rule fires."""
        found = self.expanded(outputs)
        return rules.applied(self._rules, self._fired(split, rows), found) if self._rules else found

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        return probabilities > self._cutoffs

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
        counts = self.counts(outputs, split, rows)
        per_label = counts.per_label(split.labels)
        for label, threshold in zip(self.card.labels, self.thresholds or (), strict=False):
            per_label[label]["threshold"] = threshold
        return {
            "examples": len(rows),
            **self.count_metrics(counts),
            "per_label": per_label,
        } | ({"rules": self._rule_effects(outputs, split, rows, counts)} if self._rules else {})

    def count_metrics(self, counts: Counts) -> dict[str, float]:
        return {
            "score": float(counts.score(self._absent_is_perfect)),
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
        return Counts.from_totals(totals).score(self._absent_is_perfect)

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
    def _absent_is_perfect(self) -> bool:
        return (self.options.absent_labels or self.card.details.get("absent_labels")) == "perfect"

    @property
    def _rules_text(self) -> str:
        return self.card.details.get("rules", "")

    def _fired(self, split: Split, rows: np.ndarray) -> np.ndarray:
        return rules.split_firings(self._rules, self._rules_text, split)[rows]

    @cached_property
    def _rules(self) -> list[rules.Rule]:
        return rules.parse(self._rules_text, self.card.labels, "the model's rules")

    @cached_property
    def _cutoffs(self) -> np.ndarray:
        return np.array(self.thresholds or 0.5, np.float32)

    def _rule_effects(
        self, outputs: np.ndarray, split: Split, rows: np.ndarray, counts: Counts
    ) -> list[dict[str, Any]]:
        """A rule's effect is the score with it less the score with all the other rules."""
        fired, (holders, labels) = self._fired(split, rows), split.positives(rows)
        # Rules change only their own labels' counts, so only those columns are decided again.
        columns = np.unique([rule.label for rule in self._rules])
        truth = np.stack([np.isin(np.arange(len(rows)), holders[labels == n]) for n in columns], 1)
        cutoffs = np.broadcast_to(self._cutoffs, len(self.card.labels))[columns]
        blocks = row_blocks(len(rows), len(split.labels))
        unruled = np.concatenate([self.expanded(outputs[b])[:, columns] > cutoffs for b in blocks])
        places = columns.searchsorted([rule.label for rule in self._rules])

        def score(firing: np.ndarray) -> float:
            chosen = unruled.copy()
            for place, hits in zip(places, firing.T, strict=True):
                chosen[hits, place] = True
            right, predicted, part = (
                counts.right.copy(),
                counts.predicted.copy(),
                Counts.of(truth, chosen),
            )
            right[columns], predicted[columns] = part.right, part.predicted
            return float(Counts(right, predicted, counts.positives).score(self._absent_is_perfect))

        with_all, numbers = score(fired), np.arange(len(self._rules))
        return [
            {
                "line": rule.line,
                "label": self.card.labels[rule.label],
                "pattern": rule.pattern.compiled.pattern,
                "fired": int(hits.sum()),
                "precision": float(truth[hits, places[number]].mean()) if hits.any() else None,
                "effect": with_all - score(fired & (numbers != number)),
            }
            for number, (rule, hits) in enumerate(zip(self._rules, fired.T, strict=True))
        ]


def _read_rules(path: str, setup: Setup) -> str:
    corpus, text = setup.corpus, rules.read(path)
    parsed = rules.parse(text, corpus.labels, path)
    if not parsed:
        raise UsageError(f"{path} has no rules. Write lines such as `{corpus.labels[0]}: pattern`.")
    for split in corpus.scored.values():  # A slow one fails now, and not later.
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
