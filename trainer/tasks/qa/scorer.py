"""Decides between a span and no answer, tunes the threshold for that, and scores the answers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from trainer.data.split import Split
from trainer.tasks.qa import arrays, decoding, metrics
from trainer.tasks.qa.decoding import MARGIN, Best
from trainer.tasks.scorer import Baseline, Mistake, Scorer
from trainer.text.tokens import by_row

_LONGEST_SHOWN = 120  # characters of an answer in the report


class AnswerScorer(Scorer):
    """It keeps a `decoding.Best` of each row, followed by the two numbers of `decoding.loss`."""

    @property
    def longest(self) -> int:
        return self.options.max_answer_length or self.card.details["max_answer_length"]

    @property
    def threshold(self) -> float | None:
        """None for a model that always answers."""
        if self.options.null_threshold is not None:
            return self.options.null_threshold
        return self.card.tuned.get("threshold", self.card.details["null_threshold"])

    def decoded(self, outputs: np.ndarray) -> np.ndarray:
        return np.array([decoding.best(output, self.longest) for output in outputs], np.float32)

    def answers(self, decoded: np.ndarray) -> list[Best]:
        """Each row's span; or, for no answer, an empty one with the probability of that."""
        threshold = np.inf if self.threshold is None else self.threshold
        return [
            best._replace(start=0, end=0, probability=best.null_probability)
            if best.margin > threshold or not best.end
            else best
            for best in _spans(decoded)
        ]

    def compacted(self, outputs: np.ndarray, split: Split, rows: np.ndarray) -> np.ndarray:
        targets = by_row(split.targets(rows), split.row_lengths[rows])
        losses = np.array(list(map(decoding.loss, outputs, targets)), np.float32)
        return np.hstack([self.decoded(outputs), losses])

    def metrics(self, outputs: np.ndarray, split: Split, rows: np.ndarray) -> dict[str, Any]:
        return _metrics(self.answers(outputs), split, rows)

    def raw_metrics(self, outputs: np.ndarray, split: Split, rows: np.ndarray) -> dict[str, float]:
        total, terms = outputs[:, -2:].sum(axis=0, dtype=float).tolist()
        return {"loss": total / terms}

    def majority(self, train: Split) -> np.ndarray | None:
        """The only answer that suits many questions is the empty span, where train has it."""
        return None if train.get("answerable").all() else np.zeros(len(Best._fields))

    def baseline(self, majority: np.ndarray, split: Split) -> Baseline:
        empty = _spans(majority[None])
        return Baseline("no answer", lambda rows: _metrics(empty * len(rows), split, rows))

    def statistics(self, outputs: np.ndarray, split: Split, rows: np.ndarray) -> np.ndarray:
        f1 = _scores(self.answers(outputs), split, rows)[:, 0]
        return np.stack([f1, np.ones_like(f1)], axis=1)

    def mistakes(self, outputs: np.ndarray, split: Split, most: int) -> list[Mistake]:
        """The answers with the highest product of probability and F1 lost."""
        decided = self.answers(outputs)
        lost = 1 - _scores(decided, split, np.arange(len(split)))[:, 0]
        weights = lost * [best.probability for best in decided]

        def mistake(row: int) -> Mistake:
            best, right = decided[row], arrays.answers(split, row)
            answer = _answer(best, split.pair(row) or "")[:_LONGEST_SHOWN] or "no answer"
            shown = tuple(text[:_LONGEST_SHOWN] for text in right)
            truth = arrays.answer_span(split, row)
            return Mistake(
                row,
                shown,
                (f"{answer} ({best.probability:.2f})",),
                expected_spans=(truth,) if truth else (),
                predicted_spans=((int(best.start), int(best.end)),) if best.end else (),
            )

        worst = np.argsort(-weights, kind="stable")[:most].tolist()
        return [mistake(row) for row in worst if lost[row]]

    @property
    def choices(self) -> tuple[str, ...]:
        return ("threshold",) if self.card.details.get("tunes_threshold") else ()

    def tune(self, outputs: np.ndarray, split: Split, rows: np.ndarray) -> dict[str, Any]:
        if self.options.null_threshold is not None:
            return {}
        gains = _scores(_spans(outputs), split, rows)[:, 0] - ~split.get("answerable", rows)
        return {"threshold": decoding.tuned_threshold(outputs[:, MARGIN], gains)}

    def decided(self, outputs: np.ndarray, split: Split, rows: np.ndarray) -> np.ndarray:
        found = outputs.copy()
        found[:, MARGIN] = np.where(outputs[:, MARGIN] > self.threshold, np.inf, -np.inf)
        return found


def _spans(decoded: np.ndarray) -> list[Best]:
    return list(map(Best._make, decoded[:, : len(Best._fields)].tolist()))


def _metrics(spans: Sequence[Best], split: Split, rows: np.ndarray) -> dict[str, Any]:
    f1, exact = _scores(spans, split, rows).T
    answerable = split.get("answerable", rows)
    found = {"examples": len(rows), "f1": float(f1.mean()), "exact_match": float(exact.mean())}
    if answerable.any() and not answerable.all():
        found["has_answer_f1"] = float(f1[answerable].mean())
        found["no_answer_f1"] = float(f1[~answerable].mean())
    return found


def _answer(best: Best, context: str) -> str:
    return context[int(best.start) : int(best.end)]


def _scores(spans: Sequence[Best], split: Split, rows: np.ndarray) -> np.ndarray:
    """[rows, 2] F1 and exact match."""
    found = []
    for best, row in zip(spans, rows.tolist(), strict=True):
        context, right = split.pair(row) or "", arrays.answers(split, row)
        found.append(metrics.scores(_answer(best, context), right, metrics.is_unspaced(context)))
    return np.array(found)
