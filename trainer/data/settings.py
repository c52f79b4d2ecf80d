"""Which files to read, and how."""

from __future__ import annotations

from dataclasses import dataclass

from trainer.errors import UsageError
from trainer.settings import setting

USUAL_LENGTH = 128  # tokens


@dataclass(frozen=True)
class ReadSettings:
    """Shared by every command that reads rows."""

    TITLE = "Columns"

    text_column: str | None = setting(
        None,
        "the text column: a name, a path such as data.text, or a number counted from 0",
        metavar="COLUMN",
    )
    pair_column: str | None = setting(
        None, "the column of the second text of a pair", metavar="COLUMN"
    )
    label_column: tuple[str, ...] = setting(
        (),
        "the label column; repeat the flag if each label has its own 0/1 column, or to train on "
        "several tag columns",
        metavar="COLUMN",
    )
    group_column: str | None = setting(
        None,
        "the column that names a row's document, author or other group; a group is never split "
        "between train and a held-out dev",
        metavar="COLUMN",
    )
    id_column: str | None = setting(
        None, "the column that `predict` copies to its output as id", metavar="COLUMN"
    )
    label_separator: str | None = setting(
        None, "the separator between several labels in one cell: any characters, space or none"
    )
    delimiter: str | None = setting(
        None, "the column delimiter: a character, tab, or none for one text per line"
    )
    header: bool | None = setting(None, "whether the table has a header row (default: detected)")
    quotes: bool | None = setting(None, 'whether a cell may be wrapped in "…", as in CSV')
    conll: bool | None = setting(
        None, "whether the file has one word per line, as in CoNLL (default: detected)"
    )
    documents: bool | None = setting(
        None,
        "read each text file as one text, with its name as the id (default: where a tagger is "
        "given a folder or a pattern)",
    )
    span_end: str | None = setting(
        None,
        "whether a span that counts words includes the word at its end (default: detected)",
        choices=("inclusive", "exclusive"),
    )
    sheet: str | None = setting(None, "the sheet to read from an xlsx workbook", metavar="NAME")
    encoding: str | None = setting(
        None, "the files' encoding, such as cp1250 or big5 (default: detected)", metavar="NAME"
    )
    decimal_mark: str | None = setting(
        None,
        "what marks decimals in a number such as 1.200, where its column does not show that",
        choices=(".", ","),
        earlier_default=".",
    )
    minus_one: str | None = setting(
        None,
        "what -1 is among labels that are numbers (default: a label only beside 1 and perhaps 0, "
        "or beside other negative numbers)",
        choices=("label", "unlabelled"),
        earlier_default="label",
    )
    label_case: str | None = setting(
        None,
        "whether to merge labels that differ only in case, such as Spam and spam, or keep both",
        choices=("merge", "keep"),
        earlier_default="keep",
    )
    skip_bad_rows: bool = setting(
        False, "skip rows that cannot be read, with a warning, instead of stopping"
    )

    @property
    def columns(self) -> list[tuple[str, str]]:
        """Each column flag that is given, with its value."""
        given = [
            ("--text-column", self.text_column),
            ("--pair-column", self.pair_column),
            *(("--label-column", column) for column in self.label_column),
            ("--group-column", self.group_column),
            ("--id-column", self.id_column),
        ]
        return [(flag, column) for flag, column in given if column]

    def aside(self, flag: str) -> str:
        """What to add to advice that names a flag, for a file that the flag does not apply to."""
        return ""


@dataclass(frozen=True)
class DataSettings:
    TITLE = "Data"

    train: str | None = setting(None, "the training data", metavar="FILE", path=True)
    dev: str | None = setting(
        None,
        "the validation data, which picks the best model (default: held out from --train)",
        metavar="FILE",
        path=True,
    )
    test: str | None = setting(
        None, "the test data, which is scored once, at the end", metavar="FILE", path=True
    )
    labels: str | None = setting(
        None,
        "a file of the label names, one per line, which also fixes their order",
        metavar="FILE",
        path=True,
    )
    keep_labels: bool = setting(
        True,
        "when training on from a model, keep those of its labels that --train lacks",
        earlier_default=False,
    )
    max_unknown: float = setting(
        0.2,
        "stop if a larger share of the training tokens is unknown to the model",
        metavar="SHARE",
        at_least=0,
        at_most=1,
        may_change_on_resume=True,
    )
    max_length: int | None = setting(
        None,
        "the maximum sequence length in tokens, [CLS] and [SEP] included (default: enough for the "
        "longest row, up to the model's limit; a model that is trained on keeps its own)",
        at_least=3,
        earlier_default=USUAL_LENGTH,
    )
    window_overlap: int | None = setting(
        None,
        "read long texts in sliding windows that overlap by N tokens, instead of truncating",
        at_least=0,
    )
    dev_fraction: float = setting(
        0.1,
        "the fraction of --train held out when there is no --dev; 0 holds out nothing",
        at_least=0,
        below=1,
    )
    dev_split: str = setting(
        "overlap",
        "what a held-out dev or a fold keeps on one side: texts that overlap heavily, or only "
        "equal ones",
        choices=("overlap", "exact"),
        earlier_default="exact",
    )
    shuffle: str = setting(
        "blocks",
        "how data of over 130 million tokens is shuffled: a sample of its blocks at a time, which "
        "is all that a machine then needs, or all rows at once",
        choices=("blocks", "rows"),
        earlier_default="rows",
    )
    folds: int | None = setting(
        None,
        "split --train into K folds for cross-validation, in place of --dev-fraction",
        metavar="K",
        at_least=2,
        at_most=100,
    )
    fold: int | None = setting(
        None, "the fold that is held out as dev, from 1 to --folds", at_least=1
    )

    def __post_init__(self) -> None:
        if self.folds and self.dev:
            raise UsageError(
                "--folds takes dev from --train, so it cannot go with --dev. Remove one of them."
            )
        if self.folds and not self.fold:
            raise UsageError(
                "--folds needs --fold N, the one to hold out. To train on every fold in turn, use "
                "`trainer sweep`."
            )
        if self.fold and self.fold > (self.folds or 0):
            raise UsageError(f"--fold {self.fold} needs --folds {max(self.fold, 2)} or more.")
