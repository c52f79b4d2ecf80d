"""A tagger's rows: sentences of words, with a tag for each word in one or more columns."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from trainer.data.columns import OpenFile
from trainer.data.labels import Labelling
from trainer.data.ragged import Arrays
from trainer.data.reader import Reader, Row
from trainer.data.schema import AuditDetails, Schema
from trainer.data.settings import ReadSettings
from trainer.data.split import Split
from trainer.data.table import BadRow, Record, keyed
from trainer.errors import UsageError
from trainer.tasks.tag import arrays, audit, schemes
from trainer.tasks.tag.columns import ColumnFlags
from trainer.tasks.tag.sentences import SentenceReader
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

    def reader(self, file: OpenFile) -> Reader:
        labelling = self.labelling if self.labelled else None
        return SentenceReader(file, self.flags, labelling, self.tagging)

    def given_rows(self, texts: Sequence[Any], pairs: Sequence[str | None]) -> list[Row]:
        """A text is a string, a list of words, or a dict like a line of JSON Lines."""
        if any(pair is not None for pair in pairs):
            raise UsageError("a tagger reads one sentence at a time, and takes no pairs")
        table = keyed("Python values", itertools.starmap(_record, enumerate(texts)))
        if not table.sample:
            return []
        file = OpenFile("texts", table, ReadSettings(), self.trained_on)
        reader, rows = self.unlabelled().reader(file), []
        for record in table.records:
            try:
                rows += reader.rows(record)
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


def _record(number: int, item: Any) -> Record:
    values = dict(item) if isinstance(item, dict) else {"text": item}
    if "tokens" in values:
        values["text"] = values.pop("tokens")
    return Record(number, values)
