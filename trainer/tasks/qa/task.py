"""Extractive question answering: the span of a context that answers a question, or no answer."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from trainer.tasks.base import Card, Encoder, Examples, Row, Setup, Split, Task, tf
from trainer.tasks.exporter import Exporter
from trainer.tasks.qa import USUAL_ANSWER_LENGTH, head
from trainer.tasks.qa.context import Context
from trainer.tasks.qa.scorer import AnswerScorer
from trainer.tasks.qa.signature import SpanLogits


class QuestionAnswering(Task):
    """A row is a question with all its windows."""

    def configure(self, setup: Setup) -> Card:
        train, dev = setup.corpus.train, setup.corpus.dev
        answerable = train.get("answerable")
        needed = np.percentile(train.get("answer_length")[answerable], 99, method="higher")
        threshold, tune = self.options.null_threshold, False
        if threshold is None:
            threshold = None if answerable.all() else 0.0
            tune = dev is not None and len(np.unique(dev.get("answerable"))) == 2
        longest = self.options.max_answer_length or max(USUAL_ANSWER_LENGTH, int(needed))
        return self.card.with_details(
            max_answer_length=longest, null_threshold=threshold, tunes_threshold=tune
        )

    def head_fits(self, earlier: Card) -> bool:
        """The details are about decoding, so they may differ."""
        return earlier.task == self.card.task

    def examples(self, split: Split, rows: np.ndarray, seed: int, epoch: int) -> Examples:
        tokens, ends = split.take(rows), split.targets(rows)
        return Examples(tokens, {"ends": ends.astype(np.float32)}, 2 * len(tokens.lengths))

    def count(self, split: Split, rows: np.ndarray, seed: int, epoch: int) -> int:
        return 2 * int(split.derived(Split.counts, "length")[rows].sum())

    def loss(self, encoder: Encoder, targets: Mapping[str, tf.Tensor]) -> tf.Tensor:
        return head.loss(encoder, targets["ends"])

    def infer(self, encoder: Encoder) -> tf.Tensor:
        return head.logits_and_offsets(encoder)

    def predictions(self, outputs: np.ndarray, rows: Sequence[Row]) -> list[dict[str, Any]]:
        found, scorer = [], self.scorer
        for best, row in zip(scorer.answers(scorer.decoded(outputs)), rows, strict=True):
            record: dict[str, Any] = {"answer": "", "start": None, "end": None}
            if best.end:
                context = Context(row.extra.context)
                start, end = context.to_original(int(best.start), int(best.end))
                record = {"answer": context.original[start:end], "start": start, "end": end}
            found.append(record | {"score": round(best.probability, 6)})
        return found

    @cached_property
    def scorer(self) -> AnswerScorer:
        return AnswerScorer(self.card, self.options, self.infer)

    @property
    def exporter(self) -> Exporter:
        return Exporter(SpanLogits(), kind="question_answering")

    def export_details(self) -> dict[str, Any]:
        return {"max_answer_length": self.scorer.longest, "null_threshold": self.scorer.threshold}
