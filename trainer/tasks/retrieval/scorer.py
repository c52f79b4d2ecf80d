"""Scores sentence vectors: by a search for each query's answers, or against graded pairs."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from trainer.data.split import Split
from trainer.distributed.session import Session
from trainer.models.embedding import Recipe
from trainer.tasks.regress.scorer import NumberScorer
from trainer.tasks.retrieval import GRADED_METRICS, SEARCH_METRICS, arrays
from trainer.tasks.retrieval.nearest import Ranking
from trainer.tasks.retrieval.search import LOSS, Search, paired
from trainer.tasks.row_blocks import assembled
from trainer.tasks.scorer import Chunks, Mistake, Scorer


class VectorScorer(Scorer):
    SCORES_UNTRAINED = True

    @property
    def widths(self) -> Sequence[int]:
        """The vectors' own, and then the Matryoshka dimensions."""
        return self.card.details["dimensions"]

    @property
    def scale(self) -> float:
        """What the loss multiplies cosines by. A model that does not say has the default."""
        return self.card.details.get("similarity_scale", self.options.similarity_scale)

    @property
    def similarity(self) -> str:
        return (self.card.recipe or Recipe()).similarity

    def similarities(self, vectors: np.ndarray) -> np.ndarray:
        """Between the first half of the vectors and the second."""
        queries, passages = np.split(vectors, 2)
        return paired(queries, passages, self.similarity)


class SearchScorer(VectorScorer):
    names = (*SEARCH_METRICS, "loss")

    def encoded(self, split: Split) -> Sequence[Split]:
        return [split.derived(Search).queries, *split.derived(Search).passages]

    def collected(self, parts: Sequence[Chunks], split: Split, session: Session) -> np.ndarray:
        """Each rank searches for a shard of the queries."""
        search, ranks = split.derived(Search), session.ranks
        own, asked, answers = search.shard(ranks.rank, ranks.size)
        queries, how = assembled(parts[0], len(search.queries))[own], self.similarity
        given = asked, answers, self.scale, session, how
        rankings = [Ranking(queries[:, :width], *given) for width in self.widths]
        for _, vectors in itertools.chain(*parts[1:]):
            for ranking in rankings:
                ranking.add(vectors)
        results = ranks.gather([ranking.result() for ranking in rankings])
        return search.outputs(*np.concatenate(results, axis=1))

    def metrics(self, outputs: np.ndarray, split: Split, rows: np.ndarray) -> dict[str, Any]:
        return {"examples": len(rows)} | split.derived(Search).metrics(outputs, self.widths)

    def raw_metrics(self, outputs: np.ndarray, split: Split, rows: np.ndarray) -> dict[str, float]:
        """The training loss, with every wrong passage that is searched as a negative."""
        return {"loss": float(outputs[:, LOSS].mean())}

    def statistics(self, outputs: np.ndarray, split: Split, rows: np.ndarray) -> np.ndarray:
        return outputs[:, [1, 0]]

    def mistakes(self, outputs: np.ndarray, split: Split, most: int) -> list[Mistake]:
        return split.derived(Search).mistakes(outputs, most)


class GradeScorer(VectorScorer, NumberScorer):
    """A row's output is its cosine at each width, which is scored as a regression's would be."""

    names = (*GRADED_METRICS, "loss")

    def encoded(self, split: Split) -> Sequence[Split]:
        return [arrays.texts(split, arrays.queries(split) + offset) for offset in (0, 1)]

    def collected(self, parts: Sequence[Chunks], split: Split, session: Session) -> np.ndarray:
        both = (np.vstack([one, two]) for (_, one), (_, two) in zip(*parts, strict=True))
        found = ([self.similarities(x[:, :width]) for width in self.widths] for x in both)
        return np.vstack([np.column_stack(each) for each in found])

    def metrics(self, outputs: np.ndarray, split: Split, rows: np.ndarray) -> dict[str, Any]:
        whole, *cut = (NumberScorer.metrics(self, each[:, None], split, rows) for each in outputs.T)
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

    def majority(self, train: Split) -> None:
        """A constant cosine has no correlation."""

    def mistakes(self, outputs: np.ndarray, split: Split, most: int) -> list[Mistake]:
        """The pairs whose place by cosine is farthest from their place by grade."""
        ours, grades = outputs[:, 0], split.targets(np.arange(len(split)))[:, 0]
        expected = np.sort(grades)[np.argsort(np.argsort(ours, kind="stable"))]
        errors = np.abs(expected - grades)
        worst = [row for row in np.argsort(-errors, kind="stable")[:most].tolist() if errors[row]]
        return [Mistake(n, (f"{grades[n]:.4g}",), (f"cosine {ours[n]:.2f}",)) for n in worst]
