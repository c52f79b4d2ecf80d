"""The rows of question answering: a question, its context, and any number of right answers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from trainer.data.columns import OpenFile
from trainer.data.ragged import Arrays
from trainer.data.reader import Reader, Row
from trainer.data.schema import AuditDetails, Schema
from trainer.data.split import Split
from trainer.errors import UsageError
from trainer.tasks.qa import arrays, audit, rows
from trainer.tasks.qa.tokenizer import QuestionTokenizer
from trainer.text.cleaning import clean
from trainer.text.vocabulary import Vocabulary


@dataclass(frozen=True)
class Questions(Schema):
    """Each row's `extra` is a `rows.Question`."""

    HOLDS = "answers"
    LENGTH = 384  # with a third of it as overlap, as BERT was trained on SQuAD
    GIVEN_TYPES = (str, dict)

    labelled: bool = True

    def fitted(self, train: Split, path: str) -> Self:
        if not self.has_labels(train):
            raise UsageError(f"no row of {path} has an answer. Check the data, or --label-column.")
        return self

    def reader(self, file: OpenFile) -> Reader:
        return rows.QuestionReader(file, self.labelled)

    def given_rows(self, texts: Sequence[Any], pairs: Sequence[str | None]) -> list[Row]:
        """A text is a question whose pair is its context, or a dict of the two."""
        found = []
        for number, (text, pair) in enumerate(zip(texts, pairs, strict=True)):
            given = text if isinstance(text, dict) else {"question": text}
            question, context = given.get("question"), given.get("context", pair)
            if not (isinstance(question, str) and isinstance(context, str)):
                raise UsageError(
                    f"texts[{number}] needs a question and a context. Give the contexts as "
                    'pairs=[…], or each text as {"question": "…", "context": "…"}.'
                )
            found.append(Row(clean(question), clean(context), extra=rows.Question(context)))
        return found

    def default_overlap(self, max_length: int) -> int:
        return max_length // 3

    def tokenizer(
        self, vocabulary: Vocabulary, max_length: int, window_overlap: int | None
    ) -> QuestionTokenizer:
        if max_length < len(vocabulary.pair) + 2:
            raise UsageError(
                f"--max-length {max_length} leaves no room for a question and its context. "
                f"Try {self.LENGTH}."
            )
        return QuestionTokenizer(vocabulary, max_length, window_overlap)

    def arrays(self, rows: Sequence[Row], tokenizer: Any) -> Arrays:
        return arrays.of_rows(rows, tokenizer)

    def split(self, stored: Split) -> Split:
        return arrays.split(stored)

    def has_labels(self, stored: Split) -> bool:
        """A file with no answer at all is taken for one whose answers are hidden."""
        return bool(stored.get("answerable").any())

    def audit(self, splits: Mapping[str, Split]) -> AuditDetails:
        return audit.details(splits)
