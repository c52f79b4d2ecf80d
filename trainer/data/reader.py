"""From the records of one file to rows. A task's reader declares the columns that it needs."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from itertools import repeat
from typing import Any, NamedTuple

from trainer.data import columns, names
from trainer.data.columns import GROUP, ID, PAIR, TEXT, Columns, OpenFile, Role
from trainer.data.readers.text import UNDECODABLE
from trainer.data.table import BadRow, Batch, Column, Record
from trainer.text.cleaning import SURROGATE, clean


class Row(NamedTuple):
    text: str
    pair: str | None = None
    id: Any = None  # as the file has it, and fit for JSON
    labels: tuple[str, ...] = ()
    extra: Any = None  # whatever else its task's reader has read, such as a number to predict
    group: str | None = None
    file: int = 0
    line: int = 0
    item: int = 0
    cells: dict[str, Any] | None = None  # all the values of its record, if they were asked for


_as_row = functools.partial(tuple.__new__, Row)  # `Row._make`, without a call in Python


class Reader:
    """Reads a text or a pair, a group and an id. Subclasses declare more roles, or others."""

    roles: tuple[Role, ...] = (TEXT, PAIR)  # The first is the text, and the second the pair.
    declared_labels: Sequence[str] = ()  # those that the file has, whether or not any row does
    pair: Column | None = None
    group: Column | None = None
    id: Column | None = None
    unread: Sequence[Column] = ()  # other columns that hold text

    def __init__(self, file: OpenFile, flags: Sequence[tuple[str, str]] = ()) -> None:
        """`flags` are the task's own column flags, with their values."""
        self.file, self.table = file, file.table
        self.columns = Columns(file, (*self.roles, GROUP, ID), flags)
        self.choose()
        untitled = not all(self.table.titles.values())
        file.input["width"] = len(self.table.titles) if untitled else None

    # Choosing the columns

    def choose(self) -> None:
        self.name_texts()
        self.group, self.id = self.columns.find(GROUP), self.columns.find(ID)
        self.name_targets()
        self.text = self.columns.wordiest(self.roles[0], " (and --pair-column, to use two)")
        self.pair = next(iter(self.columns[self.roles[1]]), None)
        self.check_text()
        targets = self.choose_targets()
        self.unread = self.columns.unread_texts()
        self.file.input |= {
            "text": None if self.table.plain and not self.text.title else self.text.as_flag,
            "pair": self.pair and self.pair.as_flag,
            "paired": self.pair is not None,
            "labels": [column.as_flag for column in targets],
            "unused": [column.title for column in self.unread if column.title],
        }
        trained = self.file.trained
        if trained and self.text.name in map(names.plain, trained.unused):
            self.table.warn(f"{self.text} is read, but the model was trained on {trained.text!r}.")
        elif self.unread and (advice := self.advice_on_unread()):
            self.table.warn(f"the text in {columns.listed(self.unread)} is not read. {advice}")

    def name_texts(self) -> None:
        trained = self.file.trained
        loose = names.LOOSE_PAIRS if trained is None or trained.may_be_paired else ()
        self.columns.find_pair(TEXT, PAIR, (*names.PAIRS, *loose))
        self.columns.find(TEXT)
        self.columns.find(PAIR)

    def name_targets(self) -> None:
        """Take the columns that are known by name, before the text is looked for among the rest."""

    def check_text(self) -> None:
        if names.mostly([isinstance(cell, dict) for cell in self.text.sample]):
            raise self.columns.unclear(f"has objects in {self.text}", self.roles[0].flag)

    def choose_targets(self) -> Sequence[Column]:
        """The columns that `--label-column` stands for."""
        return ()

    def advice_on_unread(self) -> str | None:
        return (
            None if self.file.read.text_column else "Choose with --text-column and --pair-column."
        )

    def describe(self) -> str:
        unread = f"; not read: {columns.listed(self.unread)}" if self.unread else ""
        return self.columns.describe() + unread

    # Reading a batch

    def batch_rows(self, batch: Batch) -> list[Row] | None:
        """A row for each record. None if any needs a closer look, which `rows` gives it."""
        if not (self._by_batch and batch.is_plain) or (labels := self.batch_labels(batch)) is None:
            return None
        texts = [column.cells(batch) for column in (self.text, self.pair) if column]
        if any({*map(type, cells)} != {str} or UNDECODABLE in "".join(cells) for cells in texts):
            return None
        none = repeat(None)
        text, pair, *_ = *(map(clean, cells) for cells in texts), none
        id, group = (map(for_json, c.cells(batch)) if c else none for c in (self.id, self.group))
        groups = (None if name is None else f"named {name}" for name in group)
        place = repeat(self.file.number), batch.lines, repeat(0)
        return list(
            map(_as_row, zip(text, pair, id, labels, none, groups, *place, none, strict=False))
        )

    def batch_labels(self, batch: Batch) -> Iterable[tuple[str, ...]] | None:
        return repeat(())

    @functools.cached_property
    def _by_batch(self) -> bool:
        """Whether the last class to say how a record is read also says how a batch is."""
        classes = map(vars, type(self).__mro__)
        last = next(each for each in classes if each.keys() & {"rows", "row", "written", "targets"})
        return "batch_labels" in last

    # Reading a record

    def rows(self, record: Record) -> list[Row]:
        """Raises `BadRow` for a record that cannot be used."""
        text = clean(self.written(self.text.cell(record)))
        pair = clean(self.written(self.pair.cell(record))) if self.pair else None
        return [self.row(record, text, pair, *self.targets(record))]

    def targets(self, record: Record) -> tuple[tuple[str, ...], Any]:
        """A row's `labels` and `extra`."""
        return (), None

    def labels_of_bad(self, record: Record) -> Sequence[str]:
        """The labels that a bad row would have had, as far as they can be told."""
        return ()

    def finish(self) -> None:
        """Called after the last record, to add warnings."""

    def row(
        self,
        record: Record,
        text: str,
        pair: str | None,
        labels: tuple[str, ...],
        extra: Any,
        group: str | None = None,  # unless the record has one
    ) -> Row:
        if self.group and (named := for_json(self.group.get(record))) is not None:
            group = f"named {named}"
        elif record.document is not None:
            group = f"document {self.file.number} {self.table.lines_before() + record.document}"
        id = record.id or (for_json(self.id.get(record)) if self.id else None)
        return Row(text, pair, id, labels, extra, group, self.file.number, record.line, record.item)

    def written(self, cell: Any) -> str:
        """The text in a cell, before it is cleaned."""
        if type(cell) is not str:
            if isinstance(cell, list | dict):
                raise BadRow(f"its text is {cell!r:.40}, not a string")
            if names.is_blank(cell) and not self.file.keep_empty:
                raise BadRow("its text is null")
            cell = cell.decode(errors="trainer.mark") if isinstance(cell, bytes) else cell
            cell = "" if names.is_blank(cell) else str(cell)
        if UNDECODABLE in cell:
            raise BadRow("its text has bytes that are not in the file's encoding (see --encoding)")
        return cell


def for_json(cell: Any) -> Any:
    """A cell that may be blank, as a value that JSON can hold."""
    if isinstance(cell, str):
        return (cell if cell.isascii() else SURROGATE.sub("\ufffd", cell)).strip() or None
    if cell is None or cell != cell:
        return None
    return cell if isinstance(cell, (int, float, list, dict)) else str(cell)
