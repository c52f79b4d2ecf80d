"""Scores a reranker by where each query's answers come among the passages that it is given."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from trainer.data.split import Split
from trainer.distributed.session import Session
from trainer.errors import UsageError
from trainer.tasks import ranking
from trainer.tasks.rerank.candidates import MINE, Candidates
from trainer.tasks.scorer import Chunks, Mistake, Scorer

_QUERIES, _NDCG, _MRR, _SCORE = range(4)  # A row's output: its part of three sums, and its score


class RerankScorer(Scorer):
    SCORES_UNTRAINED = NEEDS_HEAD = True

    def collected(self, parts: Sequence[Chunks], split: Split, session: Session) -> np.ndarray:
        scores, pairs = super().collected(parts, split, session)[:, 0], split.derived(Candidates)
        counted, sums = pairs.answers & pairs.is_ranked[pairs.asked], np.zeros((len(split), _SCORE))
        found = ranking.by_answer(pairs.asked[counted], pairs.ranks(scores)[counted])
        sums[pairs.rows[counted]] = found[:, :_SCORE]
        return np.column_stack([sums, scores])

    def why_undefined(self, metric: str, split: Split) -> str | None:
        if metric == "loss" or split.derived(Candidates).is_ranked.any():
            return None
        return f"no query has both a passage that answers it and one that does not. {MINE}"

    def assumed(self, split: Split) -> dict[str, Any]:
        if reason := self.why_undefined(self.names[0], split):
            raise UsageError(f"{split.paths[0]} cannot be ranked: {reason}.")
        return {}

    def metrics(self, outputs: np.ndarray, split: Split, rows: np.ndarray) -> dict[str, Any]:
        queries, ndcg, mrr = outputs[:, :_SCORE].sum(axis=0).tolist()
        scores = {"ndcg_at_10": ndcg / queries, "mrr_at_10": mrr / queries} if queries else {}
        found: dict[str, Any] = {"examples": len(rows), **scores, "queries": round(queries)}
        if others := len(np.unique(split.folded_hashes[rows])) - round(queries):
            lack = "lack an answer or a negative, and are not ranked"
            found["remark"] = f"{others:,} of {others + round(queries):,} queries {lack}"
        return found

    def raw_metrics(self, outputs: np.ndarray, split: Split, rows: np.ndarray) -> dict[str, float]:
        signs = np.where(split.targets(rows)[:, 0], -1, 1)
        return {"loss": float(np.logaddexp(0, signs * outputs[:, _SCORE]).mean())}

    def statistics(self, outputs: np.ndarray, split: Split, rows: np.ndarray) -> np.ndarray | None:
        return None if self.why_undefined(self.names[0], split) else outputs[:, [_NDCG, _QUERIES]]

    def mistakes(self, outputs: np.ndarray, split: Split, most: int) -> list[Mistake]:
        """The queries whose best answer is farthest behind a wrong passage."""
        pairs, scores = split.derived(Candidates), outputs[:, _SCORE]
        ranks, answers = pairs.ranks(scores), np.flatnonzero(pairs.answers)
        answers = answers[np.argsort(ranks[answers], kind="stable")]
        best = answers[np.unique(pairs.asked[answers], return_index=True)[1]]
        best = best[ranks[best] > 1]
        rows, rivals = pairs.rows[best], pairs.rows[ranks == 1][pairs.asked[best]]

        def mistake(at: int) -> Mistake:
            place = f"rank {ranks[best[at]]} ({scores[rows[at]]:.2f})"
            found = f"{split.pair(rivals[at]):.300} ({scores[rivals[at]]:.2f})"
            return Mistake(int(rows[at]), (place,), (found,))

        return list(map(mistake, np.argsort(scores[rows] - scores[rivals], kind="stable")[:most]))
