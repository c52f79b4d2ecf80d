"""The rows of `--task retrieval`, and the corpus that their queries search."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from trainer.data import names, sources, token_cache
from trainer.data.columns import Unassigned, as_flag
from trainer.data.ragged import Arrays
from trainer.data.readers.records import Table
from trainer.data.remembered import Input
from trainer.data.rows import Row, RowMaker
from trainer.data.schema import AuditDetails, Schema
from trainer.data.settings import ReadSettings
from trainer.data.split import Split
from trainer.errors import UsageError
from trainer.models.embedding import Recipe
from trainer.tasks.retrieval import HEAD, Options, arrays, audit, check, rows
from trainer.tasks.retrieval.tokenizer import PairTokenizer, with_prompts
from trainer.tasks.schemas import Number
from trainer.text.vocabulary import Vocabulary

_HINT = Input("passage")  # lets the readers find a corpus's header by this name
_COLUMN_FLAGS = re.compile(r"--text-column( and --pair-column| \(and --pair-column[^)]*\))?")
_LAYOUT_FLAGS = re.compile(r"--(header|delimiter|no-quotes|sheet)\b")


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

    def arrays(self, rows: Sequence[Row], tokenizer: Any) -> Arrays:
        return arrays.of_rows(rows, tokenizer)


@dataclass(frozen=True)
class _Corpus(_Embedded):
    trained_on: Input | None = field(default_factory=lambda: _HINT)

    def row_maker(
        self, file: int, name: str, table: Table, read: ReadSettings, keep_empty: bool
    ) -> RowMaker:
        unassigned, flag = Unassigned(name, table), "--corpus-column"
        if read.text_column:
            key = unassigned.flagged(flag, read.text_column)
            # A row of data was taken for the header, as one of its cells says "passage".
            title = table.columns[key]
            hinted = names.plain(title) == _HINT.text and isinstance(key, int)
            if hinted and len(table.columns) > 1 and title in table.sampled(key):
                raise unassigned.unclear(f"has {title!r} as a value, and not as a name", flag)
        elif len(table.columns) > 1 and any(table.columns.values()):
            if (usual := unassigned.named(rows.PASSAGES, "the passages", flag)) is None:
                raise unassigned.unclear("has no column called passage or text", flag)
            read = dataclasses.replace(read, text_column=as_flag(table, usual))
        maker = super().row_maker(file, name, table, read, keep_empty)
        if table.file_findings.input["paired"]:
            raise UsageError(f"{name} has pairs of texts, and --corpus takes one passage a row.")
        table.file_findings.warnings[:] = map(_for_corpus, table.file_findings.warnings)
        return maker


def _for_corpus(message: str) -> str:
    """A reader's message, whose advice names flags that apply only to the files of pairs."""
    message = _COLUMN_FLAGS.sub("--corpus-column", message)
    if flag := _LAYOUT_FLAGS.search(message):
        message += (
            f" For --corpus, {flag[0]} has no effect: give the column's name as --corpus-column, "
            "or save the passages as JSON Lines."
        )
    return message


@dataclass(frozen=True)
class Pairs(_Embedded):
    """A row's `text` is the query, its `pair` the passage, and its `extra` as `of_rows` says."""

    HOLDS = "a query and a passage"

    labelled: bool = True
    graded: bool | None = None
    negative_columns: tuple[str, ...] = ()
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
        self, read: ReadSettings, vocabulary: Vocabulary, max_length: int
    ) -> tuple[Self, dict[str, str]]:
        if self.options.corpus is None:
            return self, {}
        column, skip = self.options.corpus_column, read.skip_bad_rows
        read = ReadSettings(text_column=column, encoding=read.encoding, skip_bad_rows=skip)
        files, schema = sources.find(self.options.corpus), _Corpus(recipe=self.recipe)
        try:
            corpus = token_cache.load(files, read, schema, vocabulary, max_length, None)
        except UsageError as error:
            error.args = (_for_corpus(str(error)),)
            raise
        return dataclasses.replace(self, corpus=corpus), {"corpus": corpus.fingerprint}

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

    def row_maker(
        self, file: int, name: str, table: Table, read: ReadSettings, keep_empty: bool
    ) -> RowMaker:
        read, trained = rows.with_text_columns(name, table, read), self.trained_on
        if self.graded or not self.labelled:
            maker = Number(self.labelled, trained).row_maker(file, name, table, read, keep_empty)
        else:
            flagged, all_answer = self.negative_columns, self.graded is False
            maker = rows.search_row_maker(file, name, table, read, flagged, trained, all_answer)
        table.file_findings.input["paired"] = None  # No sequence has two texts.
        return maker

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
