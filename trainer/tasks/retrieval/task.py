"""Sentence vectors, trained so that a query is nearest to the passages that answer it."""

from __future__ import annotations

import dataclasses
import itertools
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from trainer.data.rows import Row
from trainer.data.split import Split
from trainer.distributed.ranks import Ranks
from trainer.errors import UsageError
from trainer.machine.quiet import tf
from trainer.models.embedding import Recipe
from trainer.nn.encoder import Encoder
from trainer.tasks.base import BatchLossTask, Chunks, Examples, Setup, Task
from trainer.tasks.card import Card
from trainer.tasks.drift import Drift, of_vectors
from trainer.tasks.mistakes import Mistake
from trainer.tasks.regress.task import Regress
from trainer.tasks.retrieval import GRADED_METRICS, SEARCH_METRICS, losses, search
from trainer.tasks.retrieval.schema import is_graded
from trainer.tasks.retrieval.split import GradedSplit, SearchSplit
from trainer.tasks.retrieval.tokenizer import PASSAGE, QUERY
from trainer.tasks.row_blocks import assembled
from trainer.tasks.signature import Padded, Signature
from trainer.text.vocabulary import Vocabulary


class _Embeddings(Signature):
    outputs = ("embeddings",)

    def inferred(self, outputs: Padded, inputs: Padded) -> np.ndarray:
        return outputs["embeddings"]

    def drift(self, exact: np.ndarray, found: np.ndarray) -> Drift:
        return of_vectors(exact, found)


class Retrieval(BatchLossTask):
    """The model. Its subclasses train and score it, on answers or on graded pairs."""

    SCORED_UNTRAINED = True

    @cached_property
    def recipe(self) -> Recipe:
        document = self.card.details.get(Recipe.KEY)
        return Recipe.from_json(document) if document else Recipe(normalize=True)

    @property
    def widths(self) -> Sequence[int]:
        """The vectors' own, and then the Matryoshka dimensions."""
        return self.card.details["dimensions"]

    @property
    def scale(self) -> float:
        """What the loss multiplies cosines by. A model that does not say has the default."""
        return self.card.details.get("similarity_scale", self.options.similarity_scale)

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

    @property
    @abstractmethod
    def loss_at_one_width(self) -> losses.Loss:
        """What `batch_loss` sums over the widths."""

    def batch_loss(
        self, outputs: tf.Tensor, targets: Mapping[str, tf.Tensor]
    ) -> tuple[tf.Tensor, tf.Tensor]:
        return losses.matryoshka(self.loss_at_one_width, outputs, targets, self.scale, self.widths)

    def encoded_rows(self, rows: Sequence[Row]) -> Sequence[Row]:
        queries = [Row(row.text, extra=QUERY) for row in rows]
        return [*queries, *(Row(row.pair or "", extra=PASSAGE) for row in rows)]

    def predictions(self, outputs: np.ndarray, rows: Sequence[Row]) -> list[dict[str, Any]]:
        return [{"score": float(str(score))} for score in self._similarities(outputs)]

    def _similarities(self, vectors: np.ndarray) -> np.ndarray:
        """Between the first half of the vectors and the second."""
        queries, passages = np.split(vectors, 2)
        return search.paired(queries, passages, self.recipe.similarity)

    @property
    def signature(self) -> Signature:
        return _Embeddings()

    def export_details(self) -> dict[str, Any]:
        return {Recipe.KEY: self.recipe.to_json(), "dimensions": self.widths}

    def export_warnings(self) -> list[str]:
        if self.recipe.include_prompt or not any(self.recipe.prompts.values()):
            return []
        return [
            "this model does not pool its prompts, which only --format sentence-transformers "
            "keeps. A graph pools every token that it is given."
        ]

    @property
    def head_description(self) -> str:
        return "its pooling (--format sentence-transformers keeps that)"


class _Answers(Retrieval):
    @property
    def loss_at_one_width(self) -> losses.Loss:
        return losses.in_batch_negatives

    @property
    def metric_names(self) -> tuple[str, ...]:
        return (*SEARCH_METRICS, "loss")

    def examples(self, split: Split, rows: np.ndarray, seed: int, epoch: int) -> Examples:
        assert isinstance(split, SearchSplit)
        passages = split.candidates(rows)
        texts = split.texts(np.append(split.queries(rows), passages.numbers))
        queries, others = split.other_answers(rows, passages).T
        targets = {"excluded_queries": queries, "excluded_passages": others}
        targets["answers"] = passages.answers
        return Examples(texts.take(np.arange(len(texts))), {}, len(rows), targets)

    def encoded(self, split: Split) -> Sequence[Split]:
        return [search.of(split).queries, *search.of(split).passages]

    def collected(self, parts: Sequence[Chunks], split: Split, ranks: Ranks) -> np.ndarray:
        searched = search.of(split)
        queries = assembled(parts[0], len(searched.queries))
        passages: Iterator[np.ndarray] = (vectors for _, vectors in itertools.chain(*parts[1:]))
        return searched.run(
            queries, passages, self.widths, self.scale, ranks, self.recipe.similarity
        )

    def metrics(self, outputs: np.ndarray, split: Split, rows: np.ndarray) -> dict[str, Any]:
        return {"examples": len(rows)} | search.of(split).metrics(outputs, self.widths)

    def raw_metrics(self, outputs: np.ndarray, split: Split, rows: np.ndarray) -> dict[str, float]:
        """The training loss, with every wrong passage that is searched as a negative."""
        return {"loss": float(outputs[:, search.LOSS].mean())}

    def row_statistics(self, outputs: np.ndarray, split: Split, rows: np.ndarray) -> np.ndarray:
        return outputs[:, :2]

    def headline(self, totals: np.ndarray) -> np.ndarray:
        return totals[..., 1] / totals[..., 0]

    def mistakes(self, outputs: np.ndarray, split: Split, most: int) -> list[Mistake]:
        return search.of(split).mistakes(outputs, most)


class _Graded(Retrieval):
    """A row's output is its cosine at each width, which is scored as a regression's would be."""

    @property
    def loss_at_one_width(self) -> losses.Loss:
        return losses.cosent

    @property
    def metric_names(self) -> tuple[str, ...]:
        return (*GRADED_METRICS, "loss")

    def examples(self, split: Split, rows: np.ndarray, seed: int, epoch: int) -> Examples:
        assert isinstance(split, GradedSplit)
        tokens = split.both_texts(rows).take(np.arange(2 * len(rows)))
        return Examples(tokens, {}, 1, {"grades": split.targets(rows)[:, 0]})

    def encoded(self, split: Split) -> Sequence[Split]:
        assert isinstance(split, GradedSplit)
        return [split.texts(split.queries() + offset) for offset in (0, 1)]

    def collected(self, parts: Sequence[Chunks], split: Split, ranks: Ranks) -> np.ndarray:
        both = (np.vstack([one, two]) for (_, one), (_, two) in zip(*parts, strict=True))
        cosines = ([self._similarities(x[:, :width]) for width in self.widths] for x in both)
        return np.vstack([np.column_stack(each) for each in cosines])

    def metrics(self, outputs: np.ndarray, split: Split, rows: np.ndarray) -> dict[str, Any]:
        whole, *cut = (Regress(self.card).metrics(each[:, None], split, rows) for each in outputs.T)
        smaller = zip(self.widths[1:], cut, strict=True)
        scores = {name: whole[name] for name in ("examples", *GRADED_METRICS)}
        return scores | {f"spearman_dim{width}": each["spearman"] for width, each in smaller}

    def raw_metrics(self, outputs: np.ndarray, split: Split, rows: np.ndarray) -> dict[str, float]:
        """`losses.cosent`, with all the rows as one batch."""
        grades = np.unique(split.targets(rows)[:, 0], return_inverse=True)[1]
        with np.errstate(all="ignore"):  # Dot products have no bound, and then there is no loss.
            powers = np.exp(self.scale * outputs[:, 0].astype(float))
            lower, higher = np.bincount(grades, powers).cumsum(), np.bincount(grades, 1 / powers)
            return {"loss": float(np.log1p(lower[:-1] @ higher[1:]))}

    def row_statistics(self, outputs: np.ndarray, split: Split, rows: np.ndarray) -> np.ndarray:
        return Regress(self.card).row_statistics(outputs, split, rows)

    def headline(self, totals: np.ndarray) -> np.ndarray:
        return Regress(self.card).headline(totals)

    def mistakes(self, outputs: np.ndarray, split: Split, most: int) -> list[Mistake]:
        """The pairs whose place by cosine is farthest from their place by grade."""
        cosines, grades = outputs[:, 0], split.targets(np.arange(len(split)))[:, 0]
        expected = np.sort(grades)[np.argsort(np.argsort(cosines, kind="stable"))]
        errors = np.abs(expected - grades)
        worst = [row for row in np.argsort(-errors, kind="stable")[:most].tolist() if errors[row]]
        return [Mistake(n, (f"{grades[n]:.4g}",), (f"cosine {cosines[n]:.2f}",)) for n in worst]


def for_card(card: Card, vocabulary: Vocabulary | None, options: Any) -> Task:
    return (_Graded if is_graded(card.details, options) else _Answers)(card, vocabulary, options)
