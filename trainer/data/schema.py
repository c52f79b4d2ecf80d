"""How a task tells `data` what its rows hold, and how to read, cache and audit them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

from trainer.data.columns import OpenFile
from trainer.data.ragged import Arrays
from trainer.data.reader import Reader, Row
from trainer.data.remembered import Input
from trainer.data.settings import USUAL_LENGTH, ReadSettings
from trainer.data.sources import Source
from trainer.data.split import Split
from trainer.data.token_cache import of_tokens
from trainer.errors import UsageError
from trainer.text.cleaning import clean
from trainer.text.tokenizer import Tokenizer
from trainer.text.vocabulary import Vocabulary


@dataclass(frozen=True)
class AuditDetails:
    """What a schema adds to the audit."""

    fields: dict[str, Any] = field(default_factory=dict)  # for `audit --json`
    figures: dict[str, dict[str, str]] = field(default_factory=dict)  # by title, then by split
    warnings: Sequence[str] = ()
    long_text_advice: str = "see --window-overlap"  # besides raising --max-length


def count_figures(
    titles: Mapping[str, str], counts: Mapping[str, Mapping[str, int]]
) -> dict[str, dict[str, str]]:
    """`AuditDetails.figures`, from counts by split and then by the keys of `titles`."""
    return {
        title: {name: f"{its[key]:,}" for name, its in counts.items() if key in its}
        for key, title in titles.items()
    }


@dataclass(frozen=True)
class Schema:
    """Rows of a text or a pair, with no label. Subclasses read more.

    A schema is a value: the methods that learn something return a new one. Its fields must hold
    all that changes how a file is read, since they are part of the cache's key.
    """

    HOLDS: ClassVar[str] = "no label"  # completes "rows have …" in messages
    UNIT: ClassVar[str] = "row"  # what the counts of labels count
    LENGTH: ClassVar[int] = USUAL_LENGTH  # stands in for `--max-length`, where none is fitted
    BY_WORD: ClassVar[bool] = False  # whether a file may have one word a line
    GIVEN_TYPES: ClassVar[tuple[type, ...]] = (str,)  # what `Model.predict` takes for a text

    labelled: bool = False  # False also for any task's rows that are read to predict on
    trained_on: Input | None = None  # None while the training rows themselves are read

    # Where a schema comes from

    @classmethod
    def for_training(cls, options: Any) -> Self:
        """Before any file is read. `options` are the task's own."""
        return cls()

    @classmethod
    def for_model(cls, labels: Sequence[str], details: Mapping[str, Any], options: Any) -> Self:
        """For the rows that a trained model reads, from what `details` gave in its training."""
        return cls.for_training(options)

    def starting_from(self, recipe: Callable[[], Any]) -> Self:
        """For a run's first model. `recipe()` reads its `embedding.Recipe`, if it has one."""
        return self

    def going_on_from(self, earlier: Schema) -> Self:
        """One that `fitted` also gives the labels of a model of this task, which has `earlier`."""
        return self

    def with_other_files(
        self, files: Sequence[Source], read: ReadSettings, vocabulary: Vocabulary, max_length: int
    ) -> tuple[Self, dict[str, str]]:
        """A schema that has read what its options name or `files` bring, and the fingerprints."""
        return self, {}

    def check_label_list(self, read: ReadSettings) -> None:
        """Raise unless `--labels` has a use."""
        raise UsageError(f"--labels has no use in a task whose rows have {self.HOLDS}. Remove it.")

    def with_label_list(self, names: tuple[str, ...], path: str) -> Self:
        """A schema that accepts only the labels in the `--labels` file."""
        raise NotImplementedError

    def unlabelled(self) -> Self:
        """A schema for rows to predict on."""
        return replace(self, labelled=False)

    def fitted(self, train: Split, path: str) -> Self:
        """A schema that reads dev and test as the training rows were read."""
        return self

    def details(self) -> dict[str, Any]:
        """JSON values for the model to keep, beside its labels, so that `for_model` has them."""
        return {}

    # From files to splits

    def reader(self, file: OpenFile) -> Reader:
        """Choose the columns of one file."""
        return Reader(file)

    def given_rows(self, texts: Sequence[Any], pairs: Sequence[str | None]) -> list[Row]:
        """Rows from the arguments of `Model.predict`."""
        for paired in {pair is not None for pair in pairs} if self.trained_on else ():
            assert self.trained_on is not None
            self.trained_on.check_pairs("this call", paired, "Give the second texts as pairs=[…].")
        return [Row(clean(a), b and clean(b)) for a, b in zip(texts, pairs, strict=True)]

    @property
    def default_length(self) -> int:
        return self.LENGTH

    @property
    def fits(self) -> bool:
        """Whether training fits `--max-length` to the rows, unless it reads them in windows."""
        return True

    def longest(self, splits: Iterable[Split]) -> int:
        """The most tokens that any sequence would have, if none were cut."""
        return max(split.longest for split in splits)

    def default_overlap(self, max_length: int) -> int | None:
        """Stands in for `--window-overlap` where that is not given. None truncates long texts."""
        return None

    def tokenizer(
        self, vocabulary: Vocabulary, max_length: int, window_overlap: int | None
    ) -> Tokenizer:
        return Tokenizer(vocabulary, max_length, window_overlap)

    @property
    def framing(self) -> Any:
        """A JSON value for what else its tokens depend on, such as a model's prompts."""
        return None

    def arrays(self, rows: Sequence[Row], tokenizer: Any) -> Arrays:
        """What the cache keeps of some rows, beside their texts and labels. See `Split`."""
        return of_tokens(tokenizer.measure_rows(rows), tokenizer.vocabulary)

    def split(self, stored: Split) -> Split:
        """The cached rows, with whatever depends on the model."""
        return stored

    def trained(self, train: Split, vocabulary: Vocabulary, max_length: int) -> Split:
        """The rows that the steps draw from."""
        return train

    def has_labels(self, stored: Split) -> bool:
        """Whether there is anything to score these rows by."""
        return True

    def audit(self, splits: Mapping[str, Split]) -> AuditDetails:
        return AuditDetails()
