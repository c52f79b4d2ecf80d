"""Scores a model by where an exact search ranks the answers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from trainer.console import count
from trainer.data.split import Split
from trainer.tasks.ranking import DEPTH, by_answer
from trainer.tasks.retrieval import SEARCH_METRICS, arrays
from trainer.tasks.scorer import Mistake

# A row's output is its share of its query, its part of each metric and of the nDCG at each smaller
# width, and last these, of the whole vectors: its loss, its passage's rank and cosine, and the best
# wrong passage's cosine and number.
LOSS, _RANK, _COSINE, _RIVAL_COSINE, _RIVAL = range(-5, 0)


class Search:
    """A split's distinct queries, the passages that they search, and which answer which."""

    def __init__(self, split: Split) -> None:
        own = arrays.candidates(split)
        _, firsts, of_row = np.unique(split.folded_hashes, return_index=True, return_inverse=True)
        self.queries, self._query_of = arrays.texts(split, arrays.queries(split, firsts)), of_row
        self.passages = [arrays.texts(split, own.numbers)]
        self.lacking = 0  # answers that the corpus does not have
        if corpus := split.related.get("corpus"):
            keys, rows = np.unique(corpus.folded_hashes, return_index=True)
            self.passages.append(arrays.texts(corpus, np.sort(rows[~np.isin(keys, own.keys)])))
            self.lacking = len(np.setdiff1d(own.keys[own.answers], keys))
        self.size = sum(map(len, self.passages))
        cells, self._of_row = np.unique(of_row * len(own.keys) + own.answers, return_inverse=True)
        self._asked, self._answers = np.divmod(cells, len(own.keys))  # of each distinct pair

    def shard(self, rank: int, ranks: int) -> tuple[slice, np.ndarray, np.ndarray]:
        """A rank's queries; and of each pair that they are in, its query there and its answer."""
        first, end = (len(self.queries) * each // ranks for each in (rank, rank + 1))
        pairs = slice(*self._asked.searchsorted([first, end]))
        return slice(first, end), self._asked[pairs] - first, self._answers[pairs]

    def outputs(self, whole: np.ndarray, *cut: np.ndarray) -> np.ndarray:
        """Each row's, from the `Ranking.result` of all pairs at each width."""
        ndcgs = [by_answer(self._asked, each[:, _RANK])[:, 1] for each in cut]
        parts = np.column_stack([by_answer(self._asked, whole[:, _RANK]), *ndcgs])
        return np.hstack([parts / np.bincount(self._of_row)[:, None], whole])[self._of_row]

    def metrics(self, outputs: np.ndarray, widths: Sequence[int]) -> dict[str, Any]:
        """Means over the queries of some rows."""
        queries, *totals = outputs[:, :LOSS].sum(axis=0).tolist()
        names = [*SEARCH_METRICS, *(f"{SEARCH_METRICS[0]}_dim{width}" for width in widths[1:])]
        scores = {name: total / queries for name, total in zip(names, totals, strict=True)}
        added = f", of which {self.lacking:,} answer a query and are not in --corpus"
        remark = f"each query searched {count(self.size, 'passage')}{added * bool(self.lacking)}"
        return scores | {"queries": round(queries), "passages": self.size, "remark": remark}

    def mistakes(self, outputs: np.ndarray, most: int) -> list[Mistake]:
        """The queries whose best answer is farthest behind a wrong passage."""
        behind = outputs[:, _RIVAL_COSINE] - outputs[:, _COSINE]
        order = np.argsort(behind, kind="stable")
        best = order[np.unique(self._query_of[order], return_index=True)[1]]
        worst = sorted(best[behind[best] >= 0].tolist(), key=lambda row: (-behind[row], row))

        def mistake(row: int) -> Mistake:
            rank, cosine, rival_cosine, rival = outputs[row, _RANK:]
            place = f"rank {rank:.0f}" if rank <= DEPTH else f"not in the top {DEPTH}"
            found = f"{self.passage(int(rival)):.300} ({rival_cosine:.2f})"
            return Mistake(row, (f"{place} ({cosine:.2f})",), (found,))

        return list(map(mistake, worst[:most]))

    def passage(self, place: int) -> str:
        own = self.passages[0]
        part, row = (own, place) if place < len(own) else (self.passages[1], place - len(own))
        return arrays.text(part, row)


def paired(queries: np.ndarray, passages: np.ndarray, kind: str) -> np.ndarray:
    """The similarity of each query to the passage in its row."""
    if kind in ("euclidean", "manhattan"):
        return -np.linalg.norm(queries - passages, 1 if kind == "manhattan" else 2, axis=1)
    return (unit(queries) * unit(passages) if kind == "cosine" else queries * passages).sum(axis=1)


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
