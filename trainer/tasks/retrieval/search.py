"""Scores a model by an exact search. Passages stream past, so their vectors are never all held."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from trainer.console import count
from trainer.data.split import Split
from trainer.distributed.ranks import Ranks
from trainer.tasks.retrieval import SEARCH_METRICS, arrays
from trainer.tasks.row_blocks import row_blocks
from trainer.tasks.scorer import Mistake

DEPTH = 10
_DISCOUNTS = 1 / np.log2(np.arange(2, DEPTH + 2))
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

    def run(
        self,
        queries: np.ndarray,
        passages: Iterable[np.ndarray],
        widths: Sequence[int],
        scale: float,
        ranks: Ranks,
        similarity: str = "cosine",
    ) -> np.ndarray:
        """Each row's output, from the vectors. Each rank searches for a shard of the queries."""
        first, end = (len(queries) * rank // ranks.size for rank in (ranks.rank, ranks.rank + 1))
        mine = slice(*self._asked.searchsorted([first, end]))
        pairs = self._asked[mine] - first, self._answers[mine]
        rankings = [
            Ranking(queries[first:end, :width], *pairs, scale, similarity) for width in widths
        ]
        for vectors in passages:
            for ranking in rankings:
                ranking.add(vectors)
        whole, *cut = np.concatenate(ranks.gather([each.result() for each in rankings]), axis=1)
        ndcgs = [self._parts(each[:, _RANK])[:, 1] for each in cut]
        parts = np.column_stack([self._parts(whole[:, _RANK]), *ndcgs])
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
            found = f"{self._passage(int(rival)):.300} ({rival_cosine:.2f})"
            return Mistake(row, (f"{place} ({cosine:.2f})",), (found,))

        return list(map(mistake, worst[:most]))

    def _parts(self, ranks: np.ndarray) -> np.ndarray:
        """[pairs, 5] each distinct pair's share of its query, and its part of each metric."""
        answers = np.bincount(self._asked)[self._asked]
        best = np.minimum.reduceat(ranks, np.unique(self._asked, return_index=True)[1])[self._asked]
        found, ideal = ranks <= DEPTH, _DISCOUNTS.cumsum()[np.minimum(answers, DEPTH) - 1]
        ndcg, mrr = found / np.log2(ranks + 1) / ideal, (found & (ranks == best)) / ranks
        return np.column_stack([1 / answers, ndcg, mrr, (ranks == 1) / answers, found / answers])

    def _passage(self, place: int) -> str:
        own = self.passages[0]
        part, row = (own, place) if place < len(own) else (self.passages[1], place - len(own))
        return part.whole_texts(np.array([row]))[0]


class Ranking:
    """Where the answers of some queries rank among the passages that are added.

    `asked` is ascending. A wrong passage that ties with an answer ranks above it, so a model that
    gives all texts one vector scores nothing.
    """

    def __init__(
        self,
        queries: np.ndarray,
        asked: np.ndarray,
        answers: np.ndarray,
        scale: float,
        similarity: str = "cosine",
    ) -> None:
        self._similarity = similarity
        self._queries, self._asked, self._answers = self._prepared(queries), asked, answers
        self._cosines = np.zeros(len(asked), np.float32)
        self._rivals = np.full((len(queries), DEPTH), -np.inf, np.float32)  # the best wrong cosines
        self._best_rival, self._added = np.zeros(len(queries), np.int64), 0
        # For the loss: the log of the sum of exp(scale * cosine), over the wrong passages.
        self._scale, self._log_wrong = scale, np.full(len(queries), -np.inf)

    def add(self, vectors: np.ndarray) -> None:
        passages, places = vectors[:, : self._queries.shape[1]], self._answers - self._added
        passages = self._prepared(passages)
        here = np.flatnonzero((places >= 0) & (places < len(passages)))
        asked = self._asked[here]
        for block in row_blocks(len(self._queries), len(passages)):
            cosines = _all_pairs(self._queries[block], passages, self._similarity)
            rivals = self._rivals[block]
            pairs = here[slice(*asked.searchsorted([block.start, block.stop]))]
            cells = self._asked[pairs] - block.start, places[pairs]
            self._cosines[pairs], cosines[cells] = cosines[cells], -np.inf
            highest = cosines.max(axis=1)
            self._add_to_loss(block, cosines, np.nan_to_num(highest, neginf=0))
            better = highest > rivals.max(axis=1)
            self._best_rival[block][better] = self._added + cosines[better].argmax(axis=1)
            rivals[:] = np.partition(np.hstack([rivals, cosines]), -DEPTH, axis=1)[:, -DEPTH:]
        self._added += len(passages)

    def result(self) -> np.ndarray:
        """[pairs, 5] the last five columns of an output. Beyond DEPTH, a rank is a lower bound."""
        asked, cosines, rivals = self._asked, self._cosines, self._rivals[self._asked]
        wrong_above = DEPTH - (rivals < cosines[:, None]).sum(axis=1)  # So NaN never ranks well.
        right_above = np.argsort(np.lexsort((-cosines, asked))) - asked.searchsorted(asked)
        ranks = 1 + wrong_above + right_above
        with np.errstate(invalid="ignore"):
            losses = np.logaddexp(0, self._log_wrong[asked] - self._scale * cosines.astype(float))
        best_rivals = rivals.max(axis=1), self._best_rival[asked]
        return np.column_stack([losses, ranks, cosines, *best_rivals])

    def _prepared(self, vectors: np.ndarray) -> np.ndarray:
        return unit(vectors) if self._similarity == "cosine" else vectors

    def _add_to_loss(self, block: slice, cosines: np.ndarray, highest: np.ndarray) -> None:
        sums = np.exp(self._scale * (cosines - highest[:, None])).sum(axis=1)
        with np.errstate(divide="ignore", invalid="ignore"):  # All may be answers, or NaN.
            logs = self._scale * highest.astype(float) + np.log(sums)
            self._log_wrong[block] = np.logaddexp(self._log_wrong[block], logs)


def _all_pairs(queries: np.ndarray, passages: np.ndarray, kind: str) -> np.ndarray:
    """[queries, passages] For cosines, they are unit vectors already."""
    if kind in ("cosine", "dot"):
        return queries @ passages.T
    return np.stack([paired(query[None], passages, kind) for query in queries])


def paired(queries: np.ndarray, passages: np.ndarray, kind: str) -> np.ndarray:
    """The similarity of each query to the passage in its row."""
    if kind in ("euclidean", "manhattan"):
        return -np.linalg.norm(queries - passages, 1 if kind == "manhattan" else 2, axis=1)
    return (unit(queries) * unit(passages) if kind == "cosine" else queries * passages).sum(axis=1)


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
