"""Extractive question answering: the span of a context that answers a question, or no answer."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from trainer.data.corpus import Split
from trainer.data.rows import Row
from trainer.machine.quiet import tf
from trainer.nn.architecture import TransformersClasses
from trainer.nn.encoder import Encoder
from trainer.tasks.base import Examples, Setup, Task
from trainer.tasks.card import Card
from trainer.tasks.mistakes import Mistake
from trainer.tasks.qa import USUAL_ANSWER_LENGTH, decoding, head, metrics
from trainer.tasks.qa.cache import questions
from trainer.tasks.qa.context import Context
from trainer.tasks.qa.decoding import MARGIN, Best
from trainer.tasks.qa.signature import SpanLogits
from trainer.text.tokens import Tokens, by_row

_LONGEST_SHOWN = 120  # characters of an answer in the report


class QuestionAnswering(Task):
    """A row is a question with all its windows.

    Scoring keeps a `decoding.Best` of each row, followed by the two numbers of `decoding.loss`.
    """

    def configure(self, setup: Setup) -> Card:
        train, dev = questions(setup.corpus.train), setup.corpus.dev
        needed = np.percentile(train.answer_lengths[train.answerable], 99, method="higher")
        threshold, tune = self.options.null_threshold, False
        if threshold is None:
            threshold = None if train.answerable.all() else 0.0
            tune = dev is not None and len(np.unique(questions(dev).answerable)) == 2
        longest = self.options.max_answer_length or max(USUAL_ANSWER_LENGTH, int(needed))
        return self.card.with_details(
            max_answer_length=longest, null_threshold=threshold, tunes_threshold=tune
        )

    def head_fits(self, earlier: Card) -> bool:
        """The details are about decoding, so they may differ."""
        return earlier.task == self.card.task

    def examples(self, split: Split, rows: np.ndarray, seed: int, epoch: int) -> Examples:
        tokens, ends = self.tokens(split, rows), questions(split).targets(rows)
        return Examples(tokens, {"ends": ends.astype(np.float32)}, 2 * len(tokens.lengths))

    def tokens(self, split: Split, rows: np.ndarray) -> Tokens:
        return questions(split).located(rows)

    def loss(self, encoder: Encoder, targets: Mapping[str, tf.Tensor]) -> tf.Tensor:
        return head.loss(encoder, targets["ends"])

    def infer(self, encoder: Encoder) -> tf.Tensor:
        return head.logits_and_offsets(encoder)

    def compacted(self, outputs: np.ndarray, split: Split, rows: np.ndarray) -> np.ndarray:
        targets = by_row(questions(split).targets(rows), split.row_lengths[rows])
        losses = np.array(list(map(decoding.loss, outputs, targets)), np.float32)
        return np.hstack([self._decoded(outputs), losses])

    def packed(self, outputs: np.ndarray) -> np.ndarray:
        """An export is checked on the logits, which have not been compacted."""
        return np.concatenate(list(outputs)) if outputs.dtype == object else outputs

    def predictions(self, outputs: np.ndarray, rows: Sequence[Row]) -> list[dict[str, Any]]:
        found = []
        for best, row in zip(self._decided(self._decoded(outputs)), rows, strict=True):
            record: dict[str, Any] = {"answer": "", "start": None, "end": None}
            if best.end:
                context = Context(row.extra.context)
                start, end = context.to_original(int(best.start), int(best.end))
                record = {"answer": context.original[start:end], "start": start, "end": end}
            found.append(record | {"score": round(best.probability, 6)})
        return found

    def metrics(self, outputs: np.ndarray, split: Split, rows: np.ndarray) -> dict[str, Any]:
        return _metrics(self._decided(outputs), split, rows)

    def raw_metrics(self, outputs: np.ndarray, split: Split, rows: np.ndarray) -> dict[str, float]:
        total, terms = outputs[:, -2:].sum(axis=0, dtype=float).tolist()
        return {"loss": total / terms}

    def majority(self, train: Split) -> np.ndarray | None:
        """The only answer that suits many questions is the empty span, where train has it."""
        return None if questions(train).answerable.all() else np.zeros(len(Best._fields))

    def majority_in_words(self, majority: np.ndarray) -> str:
        return "no answer"

    def baseline(self, majority: np.ndarray, split: Split, rows: np.ndarray) -> dict[str, Any]:
        return _metrics(_spans(majority[None]) * len(rows), split, rows)

    def row_statistics(self, outputs: np.ndarray, split: Split, rows: np.ndarray) -> np.ndarray:
        f1 = _scores(self._decided(outputs), split, rows)[:, 0]
        return np.stack([f1, np.ones_like(f1)], axis=1)

    def headline(self, totals: np.ndarray) -> np.ndarray:
        return totals[..., 0] / totals[..., 1]

    def mistakes(self, outputs: np.ndarray, split: Split, most: int) -> list[Mistake]:
        """The answers with the highest product of probability and F1 lost."""
        decided = self._decided(outputs)
        lost = 1 - _scores(decided, split, np.arange(len(split)))[:, 0]
        weights = lost * [best.probability for best in decided]

        def mistake(row: int) -> Mistake:
            best, right = decided[row], questions(split).answers(row)
            answer = _answer(best, split.pair(row) or "")[:_LONGEST_SHOWN] or "no answer"
            shown = tuple(text[:_LONGEST_SHOWN] for text in right)
            truth = questions(split).answer_span(row)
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

    def choose(self, outputs: np.ndarray, dev: Split) -> dict[str, Any]:
        if not self.choices:
            return {}
        return {"threshold": decoding.tuned_threshold(outputs[:, MARGIN], _gains(outputs, dev))}

    def cross_tuned(self, outputs: np.ndarray, dev: Split) -> np.ndarray | None:
        odd = dev.groups % 2 == 1
        if not odd.any() or self.options.null_threshold is not None:
            return None
        crossed, margins, gains = outputs.copy(), outputs[:, MARGIN], _gains(outputs, dev)
        for half in (odd, ~odd):
            theirs = decoding.tuned_threshold(margins[~half], gains[~half])
            crossed[half, MARGIN] = np.where(margins[half] > theirs, np.inf, -np.inf)
        return crossed

    @property
    def signature(self) -> SpanLogits:
        return SpanLogits()

    def export_details(self) -> dict[str, Any]:
        return {"max_answer_length": self._longest, "null_threshold": self._threshold}

    def transformers_config(self, classes: TransformersClasses) -> dict[str, Any]:
        return {"architectures": [classes.question_answering]}

    @property
    def _longest(self) -> int:
        return self.options.max_answer_length or self.card.details["max_answer_length"]

    @property
    def _threshold(self) -> float | None:
        """None for a model that always answers."""
        if self.options.null_threshold is not None:
            return self.options.null_threshold
        return self.card.tuned.get("threshold", self.card.details["null_threshold"])

    def _decoded(self, outputs: np.ndarray) -> np.ndarray:
        return np.array([decoding.best(output, self._longest) for output in outputs], np.float32)

    def _decided(self, decoded: np.ndarray) -> list[Best]:
        """Each row's span; or, for no answer, an empty one with the probability of that."""
        threshold = np.inf if self._threshold is None else self._threshold
        return [
            best._replace(start=0, end=0, probability=best.null_probability)
            if best.margin > threshold or not best.end
            else best
            for best in _spans(decoded)
        ]


def _spans(decoded: np.ndarray) -> list[Best]:
    return list(map(Best._make, decoded[:, : len(Best._fields)].tolist()))


def _metrics(spans: Sequence[Best], split: Split, rows: np.ndarray) -> dict[str, Any]:
    f1, exact = _scores(spans, split, rows).T
    answerable = questions(split).answerable[rows]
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
        context, right = split.pair(row) or "", questions(split).answers(row)
        found.append(metrics.scores(_answer(best, context), right, metrics.is_unspaced(context)))
    return np.array(found)


def _gains(decoded: np.ndarray, split: Split) -> np.ndarray:
    """[rows] the F1 of the best span, less that of giving no answer."""
    f1 = _scores(_spans(decoded), split, np.arange(len(split)))[:, 0]
    return f1 - ~questions(split).answerable
