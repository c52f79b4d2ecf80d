"""Which files to read, and how."""

from __future__ import annotations

from dataclasses import dataclass

from trainer.settings import setting

USUAL_LENGTH = 128  # tokens


@dataclass(frozen=True)
class ReadSettings:
    """Shared by every command that reads rows."""

    TITLE = "Columns"

    text_column: str | None = setting(
        None,
        "the text's column: a name, a path such as data.text, or a number from 0",
        metavar="COLUMN",
    )
    pair_column: str | None = setting(None, "the column of a second text", metavar="COLUMN")
    label_column: tuple[str, ...] = setting(
        (),
        "the labels' column; repeat it for a 0/1 column for each label, or for several tag columns",
        metavar="COLUMN",
    )
    group_column: str | None = setting(
        None, "the column that names a row's document, author or other group", metavar="COLUMN"
    )
    id_column: str | None = setting(
        None, "the column that `predict` copies to its output as id", metavar="COLUMN"
    )
    label_separator: str | None = setting(
        None, "what stands between the labels in one cell: characters, space or none"
    )
    delimiter: str | None = setting(
        None, "what stands between columns: a character, tab, or none for one text a line"
    )
    header: bool | None = setting(None, "whether a table starts with its column names")
    quotes: bool | None = setting(None, 'whether a cell may be wrapped in "…", as in CSV')
    conll: bool | None = setting(None, "whether a file of sentences has one word on each line")
    sheet: str | None = setting(None, "the sheet of an xlsx workbook", metavar="NAME")
    encoding: str | None = setting(
        None, "the files' encoding, where the guess is wrong (cp1250, big5, …)", metavar="NAME"
    )
    skip_bad_rows: bool = setting(False, "list rows that cannot be read, and go on without them")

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


@dataclass(frozen=True)
class DataSettings:
    TITLE = "Data"

    train: str | None = setting(None, "the rows to learn from", metavar="FILE", path=True)
    dev: str | None = setting(
        None, "the rows that choose the best model", metavar="FILE", path=True
    )
    test: str | None = setting(None, "rows scored once, at the end", metavar="FILE", path=True)
    labels: str | None = setting(None, "the label names, one a line", metavar="FILE", path=True)
    max_length: int | None = setting(
        None,
        "tokens kept of each text, [CLS] and [SEP] included (default: 128; 384 for --task qa; "
        "for --task retrieval, an embedding model's own)",
        at_least=3,
    )
    window_overlap: int | None = setting(
        None, "read long texts whole, in windows that share this many tokens", at_least=0
    )
    dev_fraction: float = setting(
        0.1, "the share of --train held out when there is no --dev; 0 for none", at_least=0, below=1
    )
