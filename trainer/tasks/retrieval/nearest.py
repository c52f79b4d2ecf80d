"""An exact search on the device. Passages stream past, so their vectors are never all held."""

from __future__ import annotations

import numpy as np

from trainer.distributed.session import Session
from trainer.machine.quiet import tf
from trainer.slices import slices
from trainer.tasks.ranking import DEPTH

CELLS_AT_ONCE, PASSAGES_AT_ONCE = 1 << 23, 4096
_NO_PAIRS = np.zeros(0, np.int64), np.zeros(0, np.int64)
_NORMS = {"manhattan": 1, "euclidean": 2}  # of the difference; the other kinds are products


class Nearest:
    """Each query's `depth` best passages, among those added so far, on the device of `session`.

    `excluded` lists pairs that never rank: their queries, ascending, and their passages.
    """

    def __init__(
        self,
        queries: np.ndarray,
        depth: int,
        session: Session,
        similarity: str = "cosine",
        excluded: tuple[np.ndarray, np.ndarray] = _NO_PAIRS,
        scale: float = 1.0,
    ) -> None:
        self.scores = np.full((len(queries), depth), -np.inf, np.float32)  # the best first
        self.places = np.full((len(queries), depth), -1)  # in the order that passages were added
        self.log_sums = np.full(len(queries), -np.inf)  # of exp(scale * score), over all that rank
        self.excluded_scores = np.zeros(len(excluded[0]), np.float32)
        self._queries, self._excluded, self._added = queries, excluded, 0
        self._numbers_in_cell = queries.shape[1] if similarity in _NORMS else 1
        with tf.Graph().as_default() as graph:
            self._given, self._found = block_graph(queries.shape[1], depth, similarity, scale)
        self._session = Session(graph, session.device, session.ranks)

    def add(self, vectors: np.ndarray) -> None:
        """Vectors that are wider than the queries are cut."""
        for some in slices(len(vectors), PASSAGES_AT_ONCE):
            passages = np.ascontiguousarray(vectors[some, : self._queries.shape[1]])
            asked, places = self._excluded[0], self._excluded[1] - self._added
            here = np.flatnonzero((places >= 0) & (places < len(passages)))
            size = CELLS_AT_ONCE // (len(passages) * self._numbers_in_cell)
            for block in slices(len(self._queries), max(size, 1)):
                pairs = here[slice(*asked[here].searchsorted([block.start, block.stop]))]
                cells = (asked[pairs] - block.start) * len(passages) + places[pairs]
                self.excluded_scores[pairs] = self._search(block, passages, cells)
            self._added += len(passages)

    def _search(self, block: slice, passages: np.ndarray, cells: np.ndarray) -> np.ndarray:
        given = self._queries[block], passages, cells, self.scores[block], self.places[block]
        feed = dict(zip(self._given, (*given, self._added), strict=True))
        found = self._session.run("a search", self._found, feed)
        self.scores[block], self.places[block], log_sums, of_cells = found
        with np.errstate(invalid="ignore"):
            self.log_sums[block] = np.logaddexp(self.log_sums[block], log_sums)
        return of_cells


class Ranking(Nearest):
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
        session: Session,
        similarity: str = "cosine",
    ) -> None:
        super().__init__(queries, DEPTH, session, similarity, (asked, answers), scale)
        self._asked, self._scale = asked, scale

    def result(self) -> np.ndarray:
        """[pairs, 5] the end of `Search.outputs`. Beyond DEPTH, a rank is a lower bound."""
        asked, cosines, rivals = self._asked, self.excluded_scores, self.scores[self._asked]
        wrong_above = DEPTH - (rivals < cosines[:, None]).sum(axis=1)  # So NaN never ranks well.
        right_above = np.argsort(np.lexsort((-cosines, asked))) - asked.searchsorted(asked)
        ranks = 1 + wrong_above + right_above
        with np.errstate(invalid="ignore"):
            losses = np.logaddexp(0, self.log_sums[asked] - self._scale * cosines.astype(float))
        return np.column_stack([losses, ranks, cosines, rivals[:, 0], self.places[asked, 0]])


def block_graph(
    width: int, depth: int, similarity: str, scale: float
) -> tuple[list[tf.Tensor], list[tf.Tensor]]:
    """What `Nearest._search` feeds and fetches. The matrix of scores never leaves the device."""
    placeholder = tf.compat.v1.placeholder
    queries, passages = (placeholder(tf.float32, [None, width]) for _ in range(2))
    cells, added = placeholder(tf.int64, [None]), placeholder(tf.int64, [])
    known, known_places = (placeholder(dtype, [None, depth]) for dtype in (tf.float32, tf.int64))

    every = _all_pairs(queries, passages, similarity)
    flat = tf.reshape(every, [-1])
    marks = tf.math.unsorted_segment_sum(tf.ones_like(cells, tf.float32), cells, tf.size(flat))
    ranked = tf.where(tf.reshape(marks, tf.shape(every)) > 0, -np.inf, every)
    # A tie goes to the first, and so to a place of -1 where no passage is left to rank.
    scores, columns = tf.math.top_k(tf.concat([known, ranked], 1), depth)
    columns = tf.cast(columns, tf.int64)
    kept = tf.gather(known_places, tf.minimum(columns, depth - 1), batch_dims=1)
    places = tf.where(columns < depth, kept, columns - depth + added)
    found = [scores, places, tf.reduce_logsumexp(scale * ranked, 1), tf.gather(flat, cells)]
    return [queries, passages, cells, known, known_places, added], found


def _all_pairs(queries: tf.Tensor, passages: tf.Tensor, similarity: str) -> tf.Tensor:
    if similarity in _NORMS:
        return -tf.norm(queries[:, None] - passages, _NORMS[similarity], axis=2)
    if similarity == "cosine":
        queries, passages = (tf.math.l2_normalize(x, 1, 1e-24) for x in (queries, passages))
    return tf.matmul(queries, passages, transpose_b=True)
