"""The rows of `--task rerank`: a query and a passage in one sequence, and whether it answers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from trainer.console import count
from trainer.data import hashes, sources
from trainer.data.columns import OpenFile
from trainer.data.ragged import Arrays
from trainer.data.reader import Reader, Row
from trainer.data.schema import AuditDetails, count_figures
from trainer.data.settings import ReadSettings
from trainer.data.sources import Source
from trainer.data.split import Split
from trainer.errors import UsageError
from trainer.tasks.rerank.candidates import MINE, Candidates
from trainer.tasks.rerank.rows import JudgementReader
from trainer.tasks.retrieval import arrays
from trainer.tasks.retrieval.rows import PairReader
from trainer.tasks.retrieval.schema import Passages
from trainer.text.vocabulary import Vocabulary

_TITLES = {
    "queries": "distinct queries",
    "ranked": "  with an answer and a negative",
    "answers": "rows that answer",
    "negatives": "rows that do not",
}


@dataclass(frozen=True)
class Judgements(Passages):
    """`Split.targets` is [rows, 1], True where any row says that the passage answers the query."""

    @classmethod
    def for_training(cls, options: Any) -> Self:
        return cls(negative_columns=options.negative_column, options=options)

    def with_other_files(
        self, files: Sequence[Source], read: ReadSettings, vocabulary: Vocabulary, max_length: int
    ) -> tuple[Self, dict[str, str]]:
        if not self.options.corpus:
            return self, {}
        fingerprint = sources.fingerprint(sources.find(self.options.corpus))
        return replace(self, corpus_hash=fingerprint), {"corpus": fingerprint}

    def fitted(self, train: Split, path: str) -> Self:
        if (answers := self.split(train).get("target")).all():
            raise UsageError(f"every passage of {path} answers its query. {MINE}.")
        if not answers.any():
            raise UsageError(f"no passage of {path} answers its query. Check --label-column.")
        return self

    def reader(self, file: OpenFile) -> Reader:
        given = self.negative_columns, False, self.corpus_rows(file.read)
        reader = JudgementReader(file, *given) if self.labelled else PairReader(file)
        file.input["paired"] = True
        return reader

    def arrays(self, rows: Sequence[Row], tokenizer: Any) -> Arrays:
        pairs = np.array([hashes.folded(row.text, row.pair) for row in rows], np.uint64)
        own = {"pair_hash": pairs, "content": np.array([row.extra for row in rows], bool)}
        return super().arrays(rows, tokenizer) | arrays.known_by_query(rows) | own

    def split(self, stored: Split) -> Split:
        pairs = stored.arrays["pair_hash"]
        return stored.with_arrays(target=np.isin(pairs, pairs[stored.arrays["content"]])[:, None])

    def audit(self, splits: Mapping[str, Split]) -> AuditDetails:
        found, warnings = {}, []
        for name, split in splits.items():
            answers, candidates = split.get("target")[:, 0], split.derived(Candidates)
            found[name] = {
                "queries": len(candidates.is_ranked),
                "ranked": int(candidates.is_ranked.sum()),
                "answers": int(answers.sum()),
                "negatives": int((~answers).sum()),
            }
            if len(both := np.flatnonzero(answers != split.get("content"))):
                warnings.append(
                    f"{name} has {count(len(both), 'negative')} that it also gives as an answer to "
                    f"the same query, and that counts as an answer. For one, see "
                    f"{split.where(both[0])}."
                )
        return AuditDetails({"rerank": found}, count_figures(_TITLES, found), warnings)
