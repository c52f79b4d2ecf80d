"""One tag for each word, in one or more columns: entities, parts of speech, semantic roles."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from trainer.errors import UsageError
from trainer.nn.weight import Weight
from trainer.tasks.base import Card, Encoder, Examples, Row, Setup, Split, Task, tf
from trainer.tasks.exporter import Exporter
from trainer.tasks.head_match import HeadMatch
from trainer.tasks.tag import heads
from trainer.tasks.tag.head_match import match
from trainer.tasks.tag.scorer import SpanScorer
from trainer.tasks.tag.signature import TaggedWords
from trainer.tasks.tag.tagging import Sentence, Tagging


class Tag(Task):
    """A row's output is [words, columns, 2]: the place of each tag, and its probability."""

    @property
    def tagging(self) -> Tagging:
        return self.scorer.tagging

    def configure(self, setup: Setup) -> Card:
        if self.tagging.roles and setup.config.type_vocab_size < 2:
            raise UsageError(
                f"predicates are marked by a second token type, and --model {setup.model} "
                "has only one. Choose another model."
            )
        if self.card.head == "bilstm-crf":
            return self.card.with_details(lstm_depth=self.options.lstm_depth)
        return self.card

    def head_match(self, earlier: Card, head: Sequence[Weight]) -> HeadMatch | None:
        """A softmax's output layer and a CRF's emissions stand in for each other."""
        if earlier.task != self.card.task or self.head_fits(earlier):
            return super().head_match(earlier, head)
        theirs = Tag(earlier)
        if theirs._lstm_depth != self._lstm_depth:
            return None
        layer = "classifier" if theirs._is_token_classifier else "tagger.emissions"
        outputs = {w.name: f"{layer}.{w.name.rpartition('.')[2]}" for w in head if w.is_output}
        return match(self.tagging, theirs.tagging, outputs, self.card.labels_are_listed)

    def examples(self, split: Split, rows: np.ndarray, seed: int, epoch: int) -> Examples:
        tags = split.targets(rows).astype(np.int64)  # A GPU would leave int32 to its host.
        return Examples(split.take(rows), {"tags": tags}, tags.size)

    def count(self, split: Split, rows: np.ndarray, seed: int, epoch: int) -> int:
        return int(split.derived(Split.counts, "target")[rows].sum()) * len(self.tagging.columns)

    def loss(self, encoder: Encoder, targets: Mapping[str, tf.Tensor]) -> tf.Tensor:
        return self._head(encoder).loss(targets["tags"])

    def infer(self, encoder: Encoder) -> tf.Tensor:
        tags, probabilities = self._head(encoder).best()
        return tf.stack([tf.cast(tags, tf.float32), probabilities], axis=2)

    def predictions(self, outputs: np.ndarray, rows: Sequence[Row]) -> list[dict[str, Any]]:
        """A long document comes as several rows, which are joined again."""
        firsts = [at for at, row in enumerate(rows) if not row.extra.goes_on]
        runs = map(slice, firsts, [*firsts[1:], None])
        return [
            self._record(
                np.concatenate(outputs[run]), Sentence.joined([r.extra for r in rows[run]])
            )
            for run in runs
        ]

    @cached_property
    def scorer(self) -> SpanScorer:
        return SpanScorer(self.card, self.options, self._infer_with_losses)

    @property
    def exporter(self) -> Exporter:
        signature, head = TaggedWords(self.tagging), self.card.head
        if self._is_token_classifier:
            tags = self.tagging.columns[0].values
            return Exporter(signature, kind="token_classifier", outputs=tags)
        unusual = " with several columns or with features" * (head == "softmax")
        return Exporter(signature, head_name=f"--head {head}{unusual}")

    def export_details(self) -> dict[str, Any]:
        return {"tagging": self.card.details["tagging"]}

    @property
    def _lstm_depth(self) -> int:
        return self.card.details.get("lstm_depth", 0)

    @property
    def _is_token_classifier(self) -> bool:
        """Whether it computes just what transformers' token classifier does."""
        plain = len(self.tagging.columns) == 1 and not self.tagging.features
        return plain and self.card.head == "softmax"

    def _head(self, encoder: Encoder) -> heads.Softmax | heads.Chain:
        card, tagging = self.card, self.tagging
        x = heads.word_vectors(encoder, tagging, self._lstm_depth)
        if card.head == "softmax":
            name = "classifier" if self._is_token_classifier else "tagger.emissions"
            return heads.Softmax(encoder, x, tagging, name)
        device = "/cpu:0" if self.options.crf_device == "cpu" else None
        return heads.Chain(encoder, x, tagging, device)

    def _infer_with_losses(self, encoder: Encoder) -> tf.Tensor:
        head = self._head(encoder)
        tags, probabilities = head.best()
        losses = head.word_losses(heads.true_tags(encoder, self.tagging))
        return tf.stack([tf.cast(tags, tf.float32), probabilities, losses], axis=2)

    def _record(self, output: np.ndarray, sentence: Sentence) -> dict[str, Any]:
        words, raw, predicate = list(sentence.words), sentence.raw, sentence.predicate
        given = {"tokens": words, "offsets": raw and raw.offsets, "predicate": predicate}
        return {key: value for key, value in given.items() if value is not None} | {
            "tags": self._named(self.tagging.named(output)),
            "scores": self._named(output[:, :, 1].T.astype(float).round(6).tolist()),
            "spans": list(self._spans(output, sentence)),
        }

    def _named(self, by_column: list[Any]) -> Any:
        """The values of the only column, or a map from each column's name to its values."""
        names = [column.name for column in self.tagging.columns]
        return by_column[0] if len(names) == 1 else dict(zip(names, by_column, strict=True))

    def _spans(self, output: np.ndarray, sentence: Sentence) -> Iterator[dict[str, Any]]:
        words, raw, columns = sentence.words, sentence.raw, self.tagging.columns
        found = self.tagging.spans(self.tagging.named(output), sentence.paragraph_starts())
        for column, kind, start, end in found:
            if columns[column].tags_every_word:
                continue
            span: dict[str, Any] = {"column": columns[column].name} if len(columns) > 1 else {}
            span |= {"label": kind, "words": [start, end], "text": " ".join(words[start:end])}
            if raw:
                first, last = raw.offsets[start][0], raw.offsets[end - 1][1]
                span |= {"text": raw.text[first:last], "start": first, "end": last}
            yield span | {"score": round(float(output[start:end, column, 1].min()), 6)}
