"""A tagger's rows: sentences of words, with a tag for each word in one or more columns."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from trainer.data.labels import BadRow, Labelling, Unlabelled
from trainer.data.ragged import Arrays
from trainer.data.readers.records import Record, Table, keyed
from trainer.data.remembered import Input
from trainer.data.rows import Row, RowMaker
from trainer.data.schema import AuditDetails, Schema
from trainer.data.settings import ReadSettings
from trainer.data.split import Split
from trainer.data.text_rows import group_of, optional
from trainer.errors import UsageError
from trainer.tasks.tag import arrays, audit, columns, schemes
from trainer.tasks.tag.columns import ColumnFlags
from trainer.tasks.tag.sentences import SentenceMaker
from trainer.tasks.tag.tagging import Tagging
from trainer.tasks.tag.tokenizer import SentenceTokenizer, usual_overlap
from trainer.text.vocabulary import Vocabulary


@dataclass(frozen=True)
class Sentences(Schema):
    """Each row's `extra` is a `Sentence`, and its labels are the types of its spans."""

    HOLDS = "a tag for each word"
    UNIT = "span"
    BY_WORD = True
    GIVEN_TYPES = (str, list, tuple, dict)

    labelled: bool = True
    labelling: Labelling = field(default_factory=Labelling)
    flags: ColumnFlags = field(default_factory=ColumnFlags)
    tagging: Tagging | None = None  # the model's, once the training rows are read
    earlier: Tagging | None = field(default=None, repr=False)  # that of the starting model

    @classmethod
    def for_training(cls, options: Any) -> Self:
        return cls(flags=ColumnFlags(options.feature_column, options.predicate_column))

    @classmethod
    def for_model(cls, labels: Sequence[str], details: Mapping[str, Any], options: Any) -> Self:
        tagging = Tagging.from_json(details["tagging"])
        # Numbers in a file can stand for the tags of a single column.
        tags = tagging.columns[0].values if len(tagging.columns) == 1 else ()
        labelling = Labelling(tags, numbered=bool(tags))
        return dataclasses.replace(cls.for_training(options), labelling=labelling, tagging=tagging)

    def going_on_from(self, earlier: Schema) -> Self:
        assert isinstance(earlier, Sentences)
        return dataclasses.replace(self, earlier=earlier.tagging)

    def check_label_list(self, read: ReadSettings) -> None:
        if len(read.label_column) > 1:
            raise UsageError(
                "--labels names the tags of one --label-column, not several. Remove it."
            )

    def with_label_list(self, names: tuple[str, ...], path: str) -> Self:
        names = tuple(map(schemes.prefixed, names)) if schemes.has_suffixes(names) else names
        return dataclasses.replace(self, labelling=Labelling(names, closed=True, numbered=True))

    def fitted(self, train: Split, path: str) -> Self:
        tagging = arrays.settled(train, self.labelling.known, self.earlier)
        for column in tagging.columns:
            if len(column.values) < 2:
                raise UsageError(
                    f"every word of {path} has the tag {column.values[0]!r} in {column.name!r}, "
                    "which leaves nothing to learn. Check the data, or --label-column."
                )
        return dataclasses.replace(self, tagging=tagging)

    def details(self) -> dict[str, Any]:
        assert self.tagging is not None
        return {"tagging": self.tagging.to_json()}

    def row_maker(
        self, file: int, name: str, table: Table, read: ReadSettings, keep_empty: bool
    ) -> RowMaker:
        return _SentenceRowMaker(self, file, name, table, read)

    def given_rows(self, texts: Sequence[Any], pairs: Sequence[str | None]) -> list[Row]:
        """A text is a string, a list of words, or a dict like a line of JSON Lines."""
        if any(pair is not None for pair in pairs):
            raise UsageError("a tagger reads one sentence at a time, and takes no pairs")
        table = keyed("Python values", itertools.starmap(_record, enumerate(texts)))
        if not table.sample:
            return []
        maker, rows = _SentenceRowMaker(self.unlabelled(), 0, "texts", table, ReadSettings()), []
        for record in table.records:
            try:
                rows += maker.make(record)
            except BadRow as error:
                raise UsageError(f"texts[{record.line}]: {error}") from None
        return rows

    def default_overlap(self, max_length: int) -> int:
        return usual_overlap(max_length)

    def tokenizer(
        self, vocabulary: Vocabulary, max_length: int, window_overlap: int | None
    ) -> SentenceTokenizer:
        return SentenceTokenizer(vocabulary, max_length, window_overlap, self.tagging)

    def arrays(self, rows: Sequence[Row], tokenizer: Any) -> Arrays:
        return arrays.of_rows(rows, tokenizer)

    def split(self, stored: Split) -> Split:
        assert self.tagging is not None
        return arrays.split(stored, self.tagging)

    def audit(self, splits: Mapping[str, Split]) -> AuditDetails:
        assert self.tagging is not None
        return audit.details(splits, self.tagging)


class _SentenceRowMaker:
    declared_labels = ()

    def __init__(
        self, schema: Sentences, file: int, name: str, table: Table, read: ReadSettings
    ) -> None:
        model, labelled = schema.tagging, schema.labelled
        self._file, self._table = file, table
        trained, flags = schema.trained_on or Input(), schema.flags
        predicate = trained.other_columns.get("predicate")
        if predicate and not flags.predicate and trained.is_in(predicate, table):
            flags = dataclasses.replace(flags, predicate=predicate)
        self._columns = columns.choose(name, table, read, flags, labelled, model)
        self._labelling = schema.labelling if labelled else None
        self._sentences = SentenceMaker(table, self._columns, self._labelling, model, trained)

    def describe(self) -> str:
        remarks = (parser.remark for parser in self._sentences.parsers.values())
        return self._columns.describe(self._table) + "".join(remarks)

    def finish(self) -> None:
        self._table.file_findings.warnings += self._sentences.spans.warnings(self._table.unit)

    def labels_of_bad(self, record: Record) -> Sequence[str]:
        return ()

    def make(self, record: Record) -> list[Row]:
        if self._labelling and record.unlabelled:
            self._table.file_findings.changed("rows that nobody labelled are now left out")
            raise Unlabelled(record.unlabelled)
        named = group_of(self._file, record, self._columns.group)
        identifier = record.id or optional(record.values, self._columns.id)
        where, rows = (self._file, record.line, record.item), []
        for sentence in self._sentences.make(record):
            # A sentence's predicates stay on one side of a split, however the file lists them.
            group = named or (None if sentence.predicate is None else f"of {sentence.words}")
            rows.append(Row(sentence.text(), None, identifier, (), sentence, group, *where))
        return rows


def _record(number: int, item: Any) -> Record:
    values = dict(item) if isinstance(item, dict) else {"text": item}
    if "tokens" in values:
        values["text"] = values.pop("tokens")
    return Record(number, values)
