"""One tag for each word, in one or more columns: entities, parts of speech, semantic roles."""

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
from trainer.nn.architecture import TransformersClasses
from trainer.nn.encoder import Encoder
from trainer.nn.weight import Weight
from trainer.tasks.base import Examples, Setup, Task, label_ids
from trainer.tasks.card import Card
from trainer.tasks.counts import Counts
from trainer.tasks.head_match import HeadMatch
from trainer.tasks.mistakes import Characters, Mistake
from trainer.tasks.tag import heads
from trainer.tasks.tag.head_match import match
from trainer.tasks.tag.signature import TaggedWords
from trainer.tasks.tag.split import TaggedSplit
from trainer.tasks.tag.tagging import Span, Tagging
from trainer.text.tokens import Tokens, by_row

_MOST_SPANS_SHOWN = 8


class Tag(Task):
    """A row's output is [words, columns, 2]: the place of each tag, and its probability.

    Evaluation adds a third entry, the word's part of the loss.
    """

    UNIT = "span"

    @cached_property
    def tagging(self) -> Tagging:
        return Tagging.from_json(self.card.details["tagging"])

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
        tags = _tagged(split).tag_ids(rows)
        return Examples(split.take(rows), {"tags": tags}, tags.size)

    def loss(self, encoder: Encoder, targets: Mapping[str, tf.Tensor]) -> tf.Tensor:
        return self._head(encoder).loss(targets["tags"])

    def infer(self, encoder: Encoder) -> tf.Tensor:
        tags, probabilities = self._head(encoder).best()
        return tf.stack([tf.cast(tags, tf.float32), probabilities], axis=2)

    def tokens(self, split: Split, rows: np.ndarray) -> Tokens:
        """With the true tags. The first stands in for any that the model lacks."""
        tokens, tags = split.take(rows), np.maximum(_tagged(split).tag_ids(rows), 0)
        assert tokens.words is not None
        words = dataclasses.replace(tokens.words, features=np.hstack([tokens.words.features, tags]))
        return dataclasses.replace(tokens, words=words)

    def infer_labelled(self, encoder: Encoder) -> tf.Tensor:
        head = self._head(encoder)
        tags, probabilities = head.best()
        losses = head.word_losses(heads.true_tags(encoder, self.tagging))
        return tf.stack([tf.cast(tags, tf.float32), probabilities, losses], axis=2)

    def packed(self, outputs: np.ndarray) -> np.ndarray:
        return np.concatenate(list(outputs))

    def unpacked(self, packed: np.ndarray, split: Split) -> np.ndarray:
        return by_row(packed, _tagged(split).word_counts)

    def records(self, outputs: np.ndarray) -> list[dict[str, Any]]:
        """Each row's tags and their probabilities."""

        def scores(output: np.ndarray) -> list[list[float]]:
            return output[:, :, 1].T.astype(float).round(6).tolist()

        return [
            {"tags": self._named(self._tags(output)), "scores": self._named(scores(output))}
            for output in outputs
        ]

    def predictions(self, outputs: np.ndarray, rows: Sequence[Row]) -> list[dict[str, Any]]:
        found = []
        for output, record, row in zip(outputs, self.records(outputs), rows, strict=True):
            words, _, _, predicate, raw = row.extra
            given = {"tokens": list(words), "offsets": raw and raw.offsets, "predicate": predicate}
            given = {key: value for key, value in given.items() if value is not None}
            found.append(given | record | {"spans": list(self._spans(output, row))})
        return found

    def metrics(self, outputs: np.ndarray, split: Split, rows: np.ndarray) -> dict[str, Any]:
        columns, places = self.tagging.columns, {name: at for at, name in enumerate(split.labels)}
        by_label = np.zeros((3, len(places)), np.int64)
        by_column = np.zeros((3, len(columns)), np.int64)
        for output, row in zip(outputs, rows, strict=True):
            for kind, spans in enumerate(self._compared(output, split, row)):
                for span in spans:
                    by_label[kind, places[self.tagging.label(span)]] += 1
                    by_column[kind, span.column] += 1
        right = self.packed(outputs)[:, :, 0] == _tagged(split).tag_ids(rows)
        per_column = Counts(*by_column).per_label([column.name for column in columns])
        for column, accuracy in zip(columns, right.mean(axis=0).tolist(), strict=True):
            per_column[column.name] |= {"accuracy": accuracy}
        (overall,) = Counts(*by_label.sum(axis=1, keepdims=True)).per_label([""]).values()
        return {
            "examples": len(rows),
            "words": len(right),
            **{name: overall[name] for name in ("f1", "precision", "recall")},
            "accuracy": float(right.mean()),
            "per_column": per_column,
            "per_label": Counts(*by_label).per_label(split.labels),
        }

    def raw_metrics(self, outputs: np.ndarray, split: Split, rows: np.ndarray) -> dict[str, float]:
        losses = self.packed(outputs)[_with_known_tags(split, rows), :, 2]
        return {"loss": float(losses.mean(dtype=float))} if losses.size else {}

    def why_undefined(self, metric: str, split: Split) -> str | None:
        if metric == "loss" and not _with_known_tags(split, np.arange(len(split))).any():
            return "each has a tag that is not in the training data. Check the tags' names"
        return None

    def majority(self, train: Split) -> np.ndarray:
        """[columns] the place of each one's most frequent tag."""
        counts = [np.zeros(len(column.values), np.int64) for column in self.tagging.columns]
        for rows in train.portions():
            for total, tags in zip(counts, _tagged(train).tag_ids(rows).T, strict=True):
                total += np.bincount(tags, minlength=len(total))
        return np.array([total.argmax() for total in counts])

    def majority_in_words(self, majority: np.ndarray) -> str:
        pairs = zip(self.tagging.columns, majority, strict=True)
        return f"the tag {' / '.join(column.values[place] for column, place in pairs)}"

    def baseline(self, majority: np.ndarray, split: Split, rows: np.ndarray) -> dict[str, Any]:
        counts = _tagged(split).word_counts[rows]
        outputs = by_row(np.tile(majority[:, None], (counts.sum(), 1, 1)), counts)
        return self.metrics(outputs, split, rows)

    def row_statistics(self, outputs: np.ndarray, split: Split, rows: np.ndarray) -> np.ndarray:
        pairs = zip(outputs, rows, strict=True)
        return np.array([list(map(len, self._compared(out, split, row))) for out, row in pairs])

    def headline(self, totals: np.ndarray) -> np.ndarray:
        return Counts.from_totals(totals).micro_f1()

    def mistakes(self, outputs: np.ndarray, split: Split, most: int) -> list[Mistake]:
        """The sentences whose wrong tags have the highest summed probability."""
        tagged = _tagged(split)
        truths = by_row(tagged.tag_ids(np.arange(len(split))), tagged.word_counts)
        pairs = zip(outputs, truths, strict=True)
        weights = np.array([out[:, :, 1][out[:, :, 0] != truth].sum() for out, truth in pairs])

        def shown(spans: set[Span], row: int) -> tuple[tuple[str, ...], tuple[Characters, ...]]:
            """The first few spans by name, and where they are in the row's text."""
            text, firsts = split.text(row), np.cumsum([0, *(len(w) + 1 for w in tagged.words(row))])
            chosen = sorted(spans, key=lambda span: (span.start, span))[:_MOST_SPANS_SHOWN]
            places = tuple((int(firsts[span.start]), int(firsts[span.end]) - 1) for span in chosen)
            names = tuple(
                f"{self.tagging.label(span)} ({text[start:end]:.60})"
                for span, (start, end) in zip(chosen, places, strict=True)
            )
            return names, places

        found: list[Mistake] = []
        for row in np.argsort(-weights, kind="stable").tolist():
            if len(found) == most or not weights[row]:
                break
            right, ours, truth = self._compared(outputs[row], split, row)
            if ours != truth:
                (expected, missed), (predicted, wrong) = (
                    shown(spans - right, row) for spans in (truth, ours)
                )
                found.append(Mistake(row, expected, predicted, missed, wrong))
        return found

    @property
    def signature(self) -> TaggedWords:
        return TaggedWords(self.tagging)

    def export_details(self) -> dict[str, Any]:
        return {"tagging": self.card.details["tagging"]}

    def transformers_config(self, classes: TransformersClasses) -> dict[str, Any]:
        if not self._is_token_classifier:
            return super().transformers_config(classes)
        tags = self.tagging.columns[0].values
        return {"architectures": [classes.token_classifier]} | label_ids(tags)

    @property
    def head_description(self) -> str:
        unusual = self.card.head == "softmax" and not self._is_token_classifier
        return super().head_description + " with several columns or with features" * unusual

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

    def _tags(self, output: np.ndarray) -> list[list[str]]:
        pairs = zip(self.tagging.columns, output[:, :, 0].T.astype(int).tolist(), strict=True)
        return [[column.values[place] for place in places] for column, places in pairs]

    def _named(self, by_column: list[Any]) -> Any:
        """The values of the only column, or a map from each column's name to its values."""
        names = [column.name for column in self.tagging.columns]
        return by_column[0] if len(names) == 1 else dict(zip(names, by_column, strict=True))

    def _compared(self, output: np.ndarray, split: Split, row: int) -> list[set[Span]]:
        """The spans that are right, the predicted and the true: the order of `Counts`."""
        ours = set(self.tagging.spans(self._tags(output)))
        truth = set(self.tagging.spans(_tagged(split).tags(row)))
        return [ours & truth, ours, truth]

    def _spans(self, output: np.ndarray, row: Row) -> Iterator[dict[str, Any]]:
        words, raw, columns = row.extra.words, row.extra.raw, self.tagging.columns
        for column, kind, start, end in self.tagging.spans(self._tags(output)):
            if columns[column].tags_every_word:
                continue
            span: dict[str, Any] = {"column": columns[column].name} if len(columns) > 1 else {}
            span |= {"label": kind, "words": [start, end], "text": " ".join(words[start:end])}
            if raw:
                first, last = raw.offsets[start][0], raw.offsets[end - 1][1]
                span |= {"text": raw.text[first:last], "start": first, "end": last}
            yield span | {"score": round(float(output[start:end, column, 1].min()), 6)}


def _with_known_tags(split: Split, rows: np.ndarray) -> np.ndarray:
    """[words] whether the model has all the tags of the word's sentence, and so a finite loss."""
    counts, unknown = _tagged(split).word_counts[rows], (_tagged(split).tag_ids(rows) < 0).any(1)
    sentences = np.repeat(np.arange(len(rows)), counts)
    return ~np.isin(sentences, sentences[unknown])


def _tagged(split: Split) -> TaggedSplit:
    assert isinstance(split, TaggedSplit)
    return split
