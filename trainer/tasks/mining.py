"""Hard negatives: for each query, the nearest passages that are not known to answer it.

Texts are embedded and searched in blocks that depend on the data alone, and a rank takes whole
blocks. So any number of ranks does the same arithmetic.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from trainer import console
from trainer.data import hashes, sources, token_cache
from trainer.data.ragged import Arrays, Ragged
from trainer.data.reader import Row
from trainer.data.settings import ReadSettings
from trainer.data.split import Split
from trainer.distributed.session import Session
from trainer.errors import UsageError
from trainer.models.embedding import Recipe
from trainer.slices import ranges
from trainer.tasks.retrieval import HEAD, SPEC, arrays, check
from trainer.tasks.retrieval.copies import Copies
from trainer.tasks.retrieval.nearest import Nearest
from trainer.tasks.retrieval.schema import Pairs
from trainer.tasks.retrieval.search import Search
from trainer.text.tokens import Tokens, spans
from trainer.text.vocabulary import Vocabulary

BLOCK = 2048  # rows, or passages
_SAMPLE = 1000  # answers, in which to look for a template
_SPARE, _DEEPER = 16, (1, 8, 64)  # A query whose nearest are all skipped searches again, deeper.
Embed = Callable[[Tokens], np.ndarray]


@dataclass(frozen=True)
class _Copied(Pairs):
    """Also stores what a row's copy needs beside its texts."""

    def arrays(self, rows: Sequence[Row], tokenizer: Any) -> Arrays:
        def kept(row: Row) -> bytes:
            group = None if str(row.group).startswith("of ") else row.group  # as its query is
            values = {"id": row.id, "group": group and group.removeprefix("named ")}
            return json.dumps({k: v for k, v in values.items() if v is not None}).encode()

        return super().arrays(rows, tokenizer) | {"kept": Ragged.of_bytes([*map(kept, rows)])}


def load(
    path: str, read: ReadSettings, given: Any, recipe: Recipe, vocabulary: Vocabulary, length: int
) -> Miner:
    """Reads the pairs and the corpus as training does. `given` are the command's task options."""
    check(options := SPEC.own_options(given), HEAD)
    if options.graded:
        raise UsageError("--graded pairs have no answers to find negatives for. Remove the flag.")
    files, schema = sources.find(path, "train"), _Copied.for_training(options)
    schema, _ = schema.starting_from(lambda: recipe).with_other_files(
        files, read, vocabulary, length
    )
    if not len(stored := token_cache.load(files, read, schema, vocabulary, length, None)):
        raise UsageError(f"no passage of {path} answers its query. Check --label-column.")
    split = schema.split(stored)
    for what, rows in (("rows", split), ("passages of --corpus", split.related.get("corpus"))):
        if rows and (cut := int(rows.truncated.sum())):
            console.warn(f"{cut:,} {what} are too long, and the model misses their end.")
    return Miner(split, recipe.similarity)


class Miner:
    """The pairs, and the passages to search: theirs, and then those of the corpus."""

    def __init__(self, split: Split, similarity: str) -> None:
        self.split, self.similarity, self.search = split, similarity, Search(split)
        self.answers = arrays.candidates(split).answers  # [rows] each one's place in the search
        self._by_query = np.argsort(split.folded_hashes, kind="stable")
        self._keys = split.folded_hashes[self._by_query]
        distinct = np.unique(self.answers)
        self.copies = Copies([*map(self.search.passage, distinct[:: len(distinct) // _SAMPLE + 1])])

    @property
    def passage_blocks(self) -> list[tuple[Split, range]]:
        return [(part, rows) for part in self.search.passages for rows in ranges(len(part), BLOCK)]

    @property
    def row_blocks(self) -> list[range]:
        return ranges(len(self.split), BLOCK)

    def rows_of(self, keys: np.ndarray) -> Ragged:
        """All the rows of each of these queries."""
        first, end = (self._keys.searchsorted(keys, side) for side in ("left", "right"))
        return Ragged.of(self._by_query[spans(first, end - first)], end - first)

    def lines(self, places: Iterable[np.ndarray]) -> Iterator[dict[str, Any]]:
        """Each row with its own negatives, and then the passages at its `places`."""
        for row, found in enumerate(places):
            query, passage, *negatives = arrays.as_written(self.split, row)
            negatives += [self.search.passage(place) for place in found.tolist() if place >= 0]
            kept = json.loads(self.split.arrays["kept"].row(row).tobytes())
            yield kept | {"query": query, "passage": passage, "negatives": negatives}


class Block:
    """The search for some rows. Until it `is_done`: `begin`, add all passages to that, `end`."""

    def __init__(self, miner: Miner, rows: range, embed: Embed, wanted: int) -> None:
        split, numbers = miner.split, np.array(rows)
        hashed = split.get("folded_hash", numbers)
        keys, firsts, self._of_row = np.unique(hashed, return_index=True, return_inverse=True)
        self._vectors = embed(split.related["texts"].take(arrays.queries(split, numbers[firsts])))
        self._miner, self._rows = miner, miner.rows_of(keys)
        self._found, self._open = np.full((len(keys), wanted), -1), np.arange(len(keys))
        self._depths = [min((2 * wanted + _SPARE) * n, miner.search.size + 1) for n in _DEEPER]

    @property
    def is_done(self) -> bool:
        return not (len(self._open) and self._depths)

    @property
    def places(self) -> np.ndarray:
        """[rows, wanted] each one's negatives, the nearest first; -1 where there are too few."""
        return self._found[self._of_row]

    def begin(self, session: Session) -> Nearest:
        miner, rows = self._miner, self._rows[self._open]
        queries, answers = self._vectors[self._open], (rows.owners, miner.answers[rows.values])
        return Nearest(queries, self._depths.pop(0), session, miner.similarity, answers)

    def end(self, nearest: Nearest) -> None:
        for query, places in zip(self._open.tolist(), nearest.places, strict=True):
            usable = self._usable(self._rows.row(query), places[places >= 0])
            for at, place in zip(range(self._found.shape[1]), usable, strict=False):
                self._found[query, at] = place
        self._open = self._open[(self._found[self._open, -1] < 0) & (nearest.places[:, -1] >= 0)]

    def _usable(self, rows: np.ndarray, places: np.ndarray) -> Iterator[int]:
        """Not the query itself, a negative that it has already, or a near-copy of an answer."""
        miner = self._miner
        given = [arrays.as_written(miner.split, row) for row in rows.tolist()]
        known = {hashes.fold(text) for query, _, *others in given for text in (query, *others)}
        answers = [miner.copies.telling(passage) for _, passage, *_ in given]
        for place in places.tolist():
            text = miner.search.passage(place)
            if not (hashes.fold(text) in known or miner.copies.is_copy(text, answers)):
                yield place
