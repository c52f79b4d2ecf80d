"""What the audit checks of queries, passages and hard negatives."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from trainer.console import count
from trainer.data.schema import AuditDetails, count_figures
from trainer.data.split import Split
from trainer.tasks.ranking import DEPTH
from trainer.tasks.retrieval import arrays, search

_TITLES = {
    "queries": "distinct queries",
    "passages": "distinct passages",
    "passages_in_train": "  that answer a train query",
    "negatives": "hard negatives",
    "answering_negatives": "  that answer their query",
    "searched": "passages searched",
    "not_in_corpus": "  answers that --corpus lacks",
}


def details(splits: Mapping[str, Split]) -> AuditDetails:
    found = {name: _counts(split, splits["train"]) for name, split in splits.items()}
    warnings = [line for name in splits for line in _warnings(name, splits[name], found[name])]
    corpus = splits["train"].related.get("corpus")
    if corpus is not None and (cut := int(corpus.truncated.sum())):
        warnings.append(f"{cut:,} of the {len(corpus):,} passages of --corpus are truncated.")
    return AuditDetails({"retrieval": found}, count_figures(_TITLES, found), warnings)


def _counts(split: Split, train: Split) -> dict[str, int]:
    passages = np.unique(_answers(split))
    counts = {"queries": len(np.unique(split.folded_hashes)), "passages": len(passages)}
    if negatives := len(arrays.negatives(split).values):
        counts |= {"negatives": negatives, "answering_negatives": len(_contradicted(split))}
    if split is not train:
        counts["passages_in_train"] = int(np.isin(passages, _answers(train)).sum())
        counts["searched"] = split.derived(search.Search).size
        if "corpus" in split.related:
            counts["not_in_corpus"] = split.derived(search.Search).lacking
    return counts


def _warnings(name: str, split: Split, counts: Mapping[str, int]) -> Iterator[str]:
    if wrong := counts.get("answering_negatives"):
        yield (
            f"{name} has {count(wrong, 'hard negative')} that it also gives as an answer to the "
            f"same query, and that counts as an answer. For one, see "
            f"{split.where(_contradicted(split)[0])}."
        )
    if lacking := counts.get("not_in_corpus"):
        yield (
            f"--corpus lacks {lacking:,} of the {counts['passages']:,} answers of {name}, which "
            "are added to the search. Passages are matched by their text."
        )
    if counts.get("searched", np.inf) <= DEPTH:
        yield (
            f"{name}'s queries search only {count(counts['searched'], 'passage')}, so every "
            f"answer is in the top {DEPTH}. Give more rows, or --corpus."
        )


def _answers(split: Split) -> np.ndarray:
    return arrays.keys(split, arrays.queries(split) + 1)


def _contradicted(split: Split) -> np.ndarray:
    """The row of each hard negative that answers that row's query."""
    negatives, queries = arrays.negatives(split), 3 * split.folded_hashes
    pairs = queries[negatives.owners] + arrays.keys(split, negatives.values)
    return negatives.owners[np.isin(pairs, queries + _answers(split))]
