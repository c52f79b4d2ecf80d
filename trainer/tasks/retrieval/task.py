"""Sentence vectors, trained so that a query is nearest to the passages that answer it."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from trainer.errors import UsageError
from trainer.models.embedding import Recipe
from trainer.tasks.base import (
    BatchLossTask,
    Card,
    Encoder,
    Examples,
    GlobalBatch,
    Row,
    Setup,
    Split,
    tf,
)
from trainer.tasks.drift import Drift, of_vectors
from trainer.tasks.exporter import Exporter
from trainer.tasks.predictions import Predictions, short
from trainer.tasks.retrieval import arrays, losses
from trainer.tasks.retrieval.schema import is_graded
from trainer.tasks.retrieval.scorer import GradeScorer, SearchScorer, VectorScorer
from trainer.tasks.signature import Signature


class _Embeddings(Signature):
    outputs = ("embeddings",)

    def drift(self, exact: np.ndarray, found: np.ndarray) -> Drift:
        return of_vectors(exact, found)


class Retrieval(BatchLossTask):
    """It learns from queries and their answers, or from graded pairs."""

    @cached_property
    def recipe(self) -> Recipe:
        document = self.card.details.get(Recipe.KEY)
        return Recipe.from_json(document) if document else Recipe(normalize=True)

    @property
    def graded(self) -> bool | None:
        return is_graded(self.card.details, self.options)

    def configure(self, setup: Setup) -> Card:
        recipe = dataclasses.replace(self.recipe, normalize=True, similarity="cosine")
        recipe = dataclasses.replace(recipe, max_length=self.card.max_length)
        if (pooling := self.options.pooling) and recipe.pooling != (pooling,):
            if recipe.dense:
                raise UsageError(
                    f"{setup.model} has dense layers that were trained on its own pooling. "
                    "Remove --pooling."
                )
            recipe = dataclasses.replace(recipe, pooling=(pooling,))
        width = recipe.width(setup.config)
        widths = sorted({width, *self.options.matryoshka_dim}, reverse=True)
        if widths[0] > width:
            raise UsageError(f"--matryoshka-dim {widths[0]} is more than the vectors' {width}")
        return self.card.with_details(
            embedding=recipe.to_json(),
            dimensions=widths,
            similarity_scale=self.options.similarity_scale,
        )

    def head_fits(self, earlier: Card) -> bool:
        document = earlier.details.get(Recipe.KEY)
        return document is not None and Recipe.from_json(document).pooling == self.recipe.pooling

    def infer(self, encoder: Encoder) -> tf.Tensor:
        return self.recipe.vectors(encoder)

    def global_batch(self, split: Split, rows: np.ndarray, seed: int, epoch: int) -> GlobalBatch:
        queries = arrays.queries(split, rows)
        if self.graded:
            others, count, targets = queries + 1, 1, {"grades": split.targets(rows)[:, 0]}
        else:
            passages = arrays.candidates(split, rows)
            asked, answers = arrays.other_answers(split, rows, passages).T
            targets = {"excluded_queries": asked, "excluded_passages": answers}
            others, count, targets["answers"] = passages.numbers, len(rows), passages.answers
        texts, numbers = split.related["texts"], np.append(queries, others)

        def examples(slots: np.ndarray) -> Examples:
            return Examples(texts.take(numbers[slots]), {}, 0)  # No text has a loss of its own.

        return GlobalBatch(texts.row_lengths[numbers], count, examples, targets)

    def batch_loss(
        self, outputs: tf.Tensor, targets: Mapping[str, tf.Tensor]
    ) -> tuple[tf.Tensor, tf.Tensor]:
        loss = losses.cosent if self.graded else losses.in_batch_negatives
        return losses.matryoshka(loss, outputs, targets, self.scorer.scale, self.scorer.widths)

    def predictions(self, outputs: np.ndarray, rows: Sequence[Row]) -> Predictions:
        return Predictions({"score": short(self.scorer.similarities(outputs))})

    @cached_property
    def scorer(self) -> VectorScorer:
        return (GradeScorer if self.graded else SearchScorer)(self.card, self.options, self.infer)

    @property
    def exporter(self) -> Exporter:
        warning = (
            "this model does not pool its prompts, which only --format sentence-transformers "
            "keeps. A graph pools every token that it is given."
        )
        skips = not self.recipe.include_prompt and any(self.recipe.prompts.values())
        name = "its pooling (--format sentence-transformers keeps that)"
        return Exporter(_Embeddings(), [warning] * skips, name)

    def export_details(self) -> dict[str, Any]:
        return {Recipe.KEY: self.recipe.to_json(), "dimensions": self.scorer.widths}
