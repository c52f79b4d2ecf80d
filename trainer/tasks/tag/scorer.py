"""Scores a tagger by its spans, as conlleval does, and by its words."""

from __future__ import annotations

import dataclasses
from functools import cached_property
from typing import Any

import numpy as np

from trainer.data.split import Split
from trainer.tasks.counts import Counts
from trainer.tasks.row_blocks import packed
from trainer.tasks.scorer import Baseline, Characters, Mistake, Scorer
from trainer.tasks.tag import arrays
from trainer.tasks.tag.tagging import Span, Tagging
from trainer.text.tokens import Tokens, by_row

_MOST_SPANS_SHOWN = 8


class SpanScorer(Scorer):
    """A row's output is [words, columns, 3]: a tag's place, its probability, and the loss."""

    UNIT = "span"

    @cached_property
    def tagging(self) -> Tagging:
        return Tagging.from_json(self.card.details["tagging"])

    def tokens(self, split: Split, rows: np.ndarray) -> Tokens:
        """With the true tags. The first stands in for any that the model lacks."""
        tokens, tags = split.take(rows), np.maximum(split.targets(rows), 0)
        assert tokens.words is not None
        words = dataclasses.replace(tokens.words, features=np.hstack([tokens.words.features, tags]))
        return dataclasses.replace(tokens, words=words)

    def unpacked(self, packed: np.ndarray, split: Split) -> np.ndarray:
        return by_row(packed, split.counts("target"))

    def metrics(self, outputs: np.ndarray, split: Split, rows: np.ndarray) -> dict[str, Any]:
        columns, places = self.tagging.columns, {name: at for at, name in enumerate(split.labels)}
        by_label = np.zeros((3, len(places)), np.int64)
        by_column = np.zeros((3, len(columns)), np.int64)
        for output, row in zip(outputs, rows, strict=True):
            for kind, spans in enumerate(self._compared(output, split, row)):
                for span in spans:
                    by_label[kind, places[self.tagging.label(span)]] += 1
                    by_column[kind, span.column] += 1
        right = packed(outputs)[:, :, 0] == split.targets(rows)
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
        losses = packed(outputs)[_with_known_tags(split, rows), :, 2]
        return {"loss": float(losses.mean(dtype=float))} if losses.size else {}

    def why_undefined(self, metric: str, split: Split) -> str | None:
        if metric == "loss" and not _with_known_tags(split, np.arange(len(split))).any():
            return "each has a tag that is not in the training data. Check the tags' names"
        return None

    def majority(self, train: Split) -> np.ndarray:
        """[columns] the place of each one's most frequent tag."""
        counts = [np.zeros(len(column.values), np.int64) for column in self.tagging.columns]
        for rows in train.portions():
            for total, tags in zip(counts, train.targets(rows).T, strict=True):
                total += np.bincount(tags, minlength=len(total))
        return np.array([total.argmax() for total in counts])

    def baseline(self, majority: np.ndarray, split: Split) -> Baseline:
        def metrics(rows: np.ndarray) -> dict[str, Any]:
            counts = split.counts("target")[rows]
            outputs = by_row(np.tile(majority[:, None], (counts.sum(), 1, 1)), counts)
            return self.metrics(outputs, split, rows)

        pairs = zip(self.tagging.columns, majority, strict=True)
        return Baseline(f"the tag {' / '.join(own.values[at] for own, at in pairs)}", metrics)

    def statistics(self, outputs: np.ndarray, split: Split, rows: np.ndarray) -> np.ndarray:
        pairs = zip(outputs, rows, strict=True)
        return np.array([list(map(len, self._compared(out, split, row))) for out, row in pairs])

    def headline(self, totals: np.ndarray) -> np.ndarray:
        return Counts.from_totals(totals).micro_f1()

    def mistakes(self, outputs: np.ndarray, split: Split, most: int) -> list[Mistake]:
        """The sentences whose wrong tags have the highest summed probability."""
        truths = map(split.get("target").row, range(len(split)))
        pairs = zip(outputs, truths, strict=True)
        weights = np.array([out[:, :, 1][out[:, :, 0] != truth].sum() for out, truth in pairs])

        def shown(spans: set[Span], row: int) -> tuple[tuple[str, ...], tuple[Characters, ...]]:
            """The first few spans by name, and where they are in the row's text."""
            text, words = split.text(row), arrays.words(split, row)
            firsts = np.cumsum([0, *(len(word) + 1 for word in words)])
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

    def _compared(self, output: np.ndarray, split: Split, row: int) -> list[set[Span]]:
        """The spans that are right, the predicted and the true: the order of `Counts`."""
        stored = split.stored_row(row)
        places, paragraphs = (
            split.arrays[name].row(stored) for name in ("word_place", "paragraph")
        )
        # Words that are read at one token are one word to the model, as they are in `predict`.
        firsts = np.flatnonzero(np.diff(places, prepend=-1))
        edges = [*firsts.tolist(), len(places)]
        tags = self.tagging.named(output[firsts])
        found = self.tagging.spans(tags, firsts.searchsorted(paragraphs).tolist())
        ours = {span._replace(start=edges[span.start], end=edges[span.end]) for span in found}
        truth = set(self.tagging.spans(arrays.tags(split, row)))
        return [ours & truth, ours, truth]


def _with_known_tags(split: Split, rows: np.ndarray) -> np.ndarray:
    """[words] whether the model has all the tags of the word's sentence, and so a finite loss."""
    tags = split.get("target", rows)
    return ~np.isin(tags.owners, tags.owners[(tags.values < 0).any(axis=1)])
