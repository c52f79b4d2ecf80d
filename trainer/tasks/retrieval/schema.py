"""The rows of `--task retrieval`, and the corpus that their queries search."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from trainer.data import numbers, sources, token_cache
from trainer.data.columns import OpenFile
from trainer.data.ragged import Arrays
from trainer.data.reader import Reader, Row
from trainer.data.remembered import Input
from trainer.data.rows import Findings, read_rows
from trainer.data.schema import AuditDetails, Schema
from trainer.data.settings import ReadSettings
from trainer.data.sources import Source
from trainer.data.split import Split
from trainer.errors import UsageError
from trainer.models.embedding import Recipe
from trainer.tasks.retrieval import HEAD, Options, PassageOptions, arrays, audit, check, rows
from trainer.tasks.retrieval.tokenizer import PairTokenizer, with_prompts
from trainer.tasks.schemas import Number
from trainer.text.vocabulary import Vocabulary

_HINT = Input("passage")  # lets the readers find a corpus's header by this name


def is_graded(details: Mapping[str, Any], options: Options) -> bool | None:
    """As a command's flag says, or else as the model was trained."""
    return details.get("graded") if options.graded is None else options.graded


@dataclass(frozen=True)
class _Embedded(Schema):
    """Rows whose texts are each embedded on their own."""

    recipe: Recipe = field(default_factory=Recipe)

    def tokenizer(
        self, vocabulary: Vocabulary, max_length: int, window_overlap: int | None
    ) -> PairTokenizer:
        if window_overlap is not None:
            raise UsageError(
                "--task retrieval reads no windows, since a search should tell which part of a "
                "long text answers. Remove --window-overlap, and cut such texts into passages."
            )
        return PairTokenizer(vocabulary, max_length, self.recipe)

    @property
    def framing(self) -> Any:
        return [self.recipe.prompt(name) for name in ("query", "document")] + [
            self.recipe.lowercase
        ]

    def arrays(self, rows: Sequence[Row], tokenizer: Any) -> Arrays:
        return arrays.of_rows(rows, tokenizer)


@dataclass(frozen=True)
class _Corpus(_Embedded):
    trained_on: Input | None = field(default_factory=lambda: _HINT)

    def reader(self, file: OpenFile) -> Reader:
        return rows.CorpusReader(file)


@dataclass(frozen=True)
class Passages(Schema):
    """A row's `text` is a query and its `pair` a passage, which the file may name by its id."""

    HOLDS = "a query and a passage"

    labelled: bool = True
    negative_columns: tuple[str, ...] = ()
    corpus_hash: str | None = None
    options: PassageOptions = field(default_factory=PassageOptions, repr=False)

    def corpus_rows(self, read: ReadSettings) -> Callable[[], Iterator[Row]] | None:
        """Reads `--corpus`, if there is one."""
        path, read = self.options.corpus, self._corpus_settings(read)
        return (
            (lambda: read_rows(sources.find(path), read, _Corpus(), Findings())) if path else None
        )

    def _corpus_settings(self, read: ReadSettings) -> ReadSettings:
        column, skip = self.options.corpus_column, read.skip_bad_rows
        return rows.CorpusSettings(column, encoding=read.encoding, skip_bad_rows=skip)


@dataclass(frozen=True)
class Pairs(Passages, _Embedded):
    """A row's `extra` is as `of_rows` says."""

    graded: bool | None = None
    # These two do not change how the pairs are read, and so are not in the cache's key.
    options: Options = field(default_factory=Options, repr=False)
    corpus: Split | None = field(default=None, repr=False)

    @classmethod
    def for_training(cls, options: Any) -> Self:
        schema = cls(graded=options.graded, negative_columns=options.negative_column)
        return dataclasses.replace(schema, options=options).starting_from(Recipe)

    @classmethod
    def for_model(cls, labels: Sequence[str], details: Mapping[str, Any], options: Any) -> Self:
        options = dataclasses.replace(options, graded=is_graded(details, options))
        check(options, HEAD)
        return cls.for_training(options).starting_from(
            lambda: Recipe.from_json(details[Recipe.KEY])
        )

    def starting_from(self, recipe: Callable[[], Recipe | None]) -> Self:
        prompts = self.options.query_prompt, self.options.passage_prompt
        return dataclasses.replace(self, recipe=with_prompts(recipe() or Recipe(), *prompts))

    def with_other_files(
        self, files: Sequence[Source], read: ReadSettings, vocabulary: Vocabulary, max_length: int
    ) -> tuple[Self, dict[str, str]]:
        if self.options.corpus:
            found = sources.find(self.options.corpus)
        elif self.graded or not (found := [file.corpus for file in files[:1] if file.corpus]):
            return self, {}
        read, schema = self._corpus_settings(read), _Corpus(recipe=self.recipe)
        corpus = token_cache.load(found, read, schema, vocabulary, max_length, None)
        searching = dataclasses.replace(self, corpus=corpus, corpus_hash=corpus.fingerprint)
        return searching, {"corpus": corpus.fingerprint}

    @property
    def default_length(self) -> int:
        return self.recipe.max_length or self.LENGTH

    @property
    def fits(self) -> bool:
        return self.recipe.max_length is None

    def longest(self, splits: Iterable[Split]) -> int:
        searched = [] if self.corpus is None else [self.corpus]
        return super().longest([*splits, *searched])

    def fitted(self, train: Split, path: str) -> Self:
        if not self.graded:
            if len(arrays.candidates(train).keys) < 2:
                raise UsageError(f"every row of {path} has the same passage. Check --pair-column.")
        elif np.ptp(train.get("target")) == 0:
            raise UsageError(
                f"every pair of {path} has the same number, which leaves nothing to learn. If "
                "every passage answers its query, remove --graded."
            )
        return self

    def details(self) -> dict[str, Any]:
        return {Recipe.KEY: self.recipe.to_json(), "graded": self.graded}

    def reader(self, file: OpenFile) -> Reader:
        if not self.labelled:
            return rows.PairReader(file)
        if self.graded:
            return rows.GradedReader(file, numbers.number)
        corpus = self.corpus_rows(file.read)
        return rows.SearchReader(file, self.negative_columns, self.graded is False, corpus)

    def given_rows(self, texts: Sequence[Any], pairs: Sequence[str | None]) -> list[Row]:
        if None in pairs:
            raise UsageError(
                "a retrieval model predicts how well passages answer queries. Give the passages "
                "as pairs=[…], or call embed for the vectors."
            )
        return super().given_rows(texts, pairs)

    def split(self, stored: Split) -> Split:
        return arrays.split(stored, self.corpus)

    def audit(self, splits: Mapping[str, Split]) -> AuditDetails:
        found = Number().audit(splits) if self.graded else audit.details(splits)
        return dataclasses.replace(found, long_text_advice="cut long texts into passages")
