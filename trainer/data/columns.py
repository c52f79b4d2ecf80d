"""Which column holds what: by flag, else by its usual name, else by its cells."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from trainer.data import labels, names, printed
from trainer.data.readers.records import Key, Table, cell_of
from trainer.data.remembered import Input
from trainer.data.settings import ReadSettings
from trainer.errors import UsageError
from trainer.settings import suggestion

_INDEX = re.compile(r"__index_level_\d+__|Unnamed: 0(\.\d+)?")  # as pandas names one


@dataclass(frozen=True)
class LabelColumn:
    """How to recognise the column of a task's labels where no flag names it."""

    names: tuple[tuple[str, ...], ...]  # Its usual names. An earlier tuple wins.
    numeric: bool = False  # it holds one number, not names
    multi_hot: bool = False  # several unnamed 0/1 columns may stand for it


@dataclass(frozen=True)
class Columns:
    text: Key
    pair: Key | None
    label: Key | None
    indicators: dict[Key, str]  # instead of `label`: a 0/1 column for each label
    group: Key | None
    id: Key | None
    unused: tuple[Key, ...] = ()  # other columns that hold text

    def describe(self, table: Table) -> str:
        if table.plain and not table.columns[0]:
            return "one text a line"
        roles = {"text": self.text, "pair": self.pair, "labels": self.label}
        roles |= {"group": self.group, "id": self.id}
        parts = [
            f"{role} from {title_of(table, key)}"
            for role, key in roles.items()
            if key in table.columns
        ]
        if self.indicators:
            parts.append(f"labels from the 0/1 columns {labels.listed(self.indicators.values())}")
        unused = labels.listed(title_of(table, key) for key in self.unused)
        return ", ".join(parts) + (f"; not read: {unused}" if unused else "")


def choose(
    name: str,
    table: Table,
    read: ReadSettings,
    wanted: LabelColumn | None,
    known: Collection[str],
    trained: Input | None = None,
) -> Columns:
    """Give each column its role; with no `wanted`, none is the labels'. `known` are label names."""
    if table.plain and wanted:
        raise UsageError(
            f"{name} has one column, so no labels. Give each text a label, in a second column. If "
            "it has one already, name what stands between the two with --delimiter."
        )
    unassigned = Unassigned(name, table)
    text = unassigned.flagged("--text-column", read.text_column) if read.text_column else None
    pair = unassigned.flagged("--pair-column", read.pair_column) if read.pair_column else None
    chosen = [unassigned.flagged("--label-column", word) for word in read.label_column]
    if text is None and pair is None:
        text, pair = unassigned.usual_pair(names.PAIRS)
    if text is None and pair is None and (trained is None or trained.may_be_paired):
        text, pair = unassigned.usual_pair(names.SEARCH_PAIRS)
        if pair is not None:
            table.file_findings.changed(f"{title_of(table, pair)} is now the second text of a pair")
    if text is None:
        text = unassigned.named(names.TEXT, "the text", "--text-column")
    if pair is None:
        pair = unassigned.named([(names.PAIR,)], "the second text", "--pair-column")
    group = unassigned.optional("--group-column", read.group_column, names.GROUP)
    identifier = unassigned.optional("--id-column", read.id_column, names.ID)
    if wanted and not chosen:
        chosen = unassigned.named_labels(wanted, known)
    if text is None:
        text = unassigned.wordiest()
    if names.mostly([isinstance(cell, dict) for cell in table.sampled(text)]):
        raise unassigned.unclear(f"has objects in {title_of(table, text)}", "--text-column")
    if wanted and not chosen:
        chosen = unassigned.likely_labels(wanted)
    if len(chosen) > 1 and wanted and wanted.numeric:
        raise UsageError("this task learns one number: give --label-column once")
    titles = {key: labels.tidy(table.columns[key]) or str(key) for key in chosen}
    if len(set(titles.values())) < len(titles):
        raise UsageError(f"{name} has two label columns of the same name. Rename one.")
    indicators = len(chosen) > 1
    if len(chosen) == 1 and titles[chosen[0]] in known and unassigned.is_binary(chosen[0]):
        # Column 1 may hold the labels 0 and 1. It then does not say whether a row has the label 1.
        indicators = bool(table.columns[chosen[0]]) and labels.binary(titles[chosen[0]]) is None
        if not indicators:
            table.file_findings.changed("a column of 0 and 1 is now read alike in every split")
    label = chosen[0] if chosen and not indicators else None
    unused = unassigned.with_text()
    found = Columns(text, pair, label, titles if indicators else {}, group, identifier, unused)
    _report(table, read, found, chosen, trained)
    return found


def as_flag(table: Table, key: Key) -> str:
    """What a flag would call a column."""
    return table.columns[key] or str(key)


def _report(
    table: Table, read: ReadSettings, found: Columns, labelled: list[Key], trained: Input | None
) -> None:
    """Note the choice for a model to remember, and warn where it may be the wrong one."""
    text = as_flag(table, found.text)
    table.file_findings.input |= {
        "text": None if table.plain and not table.columns[0] else text,
        "pair": None if found.pair is None else as_flag(table, found.pair),
        "paired": found.pair is not None,
        "labels": [as_flag(table, key) for key in labelled],
        "width": None if all(table.columns.values()) else len(table.columns),
        "unused": [table.columns[key] for key in found.unused if table.columns[key]],
    }
    if trained and names.plain(text) in map(names.plain, trained.unused):
        table.file_findings.warn(
            f"{text!r} is read, but the model was trained on {trained.text!r}."
        )
    elif found.unused and read.text_column is None:
        unused = labels.listed(title_of(table, key) for key in found.unused)
        table.file_findings.warn(
            f"the text in {unused} is not read. Choose with --text-column and --pair-column."
        )


class Unassigned:
    """The columns that have no role yet."""

    def __init__(self, name: str, table: Table) -> None:
        self._name, self._table = name, table
        self._keys = {key: names.plain(title) for key, title in table.columns.items()}
        self._keyed = isinstance(table.sample[0].values, dict)

    def __contains__(self, key: Key) -> bool:
        return key in self._keys

    def flagged(self, flag: str, word: str, share: bool = False) -> Key:
        """The column that a flag names. With `share`, it may have another role too."""
        columns = self._table.columns
        found = [key for key, title in columns.items() if title == word]
        found = found or [key for key in columns if names.plain(columns[key]) == names.plain(word)]
        if not found and word.isdecimal():
            found = list(columns)[int(word) : int(word) + 1]
        if len(found) > 1:
            raise self.unclear(f"has several columns named {word!r}", f"{flag} and a number")
        if not found:
            hint = suggestion(word, filter(None, columns.values()))
            raise UsageError(
                f"{self._name} has no column {word!r} ({flag}).{hint} {self._overview()}"
            )
        if found[0] not in self._keys and not share:
            raise UsageError(
                f"{flag} names {title_of(self._table, found[0])}, which is taken already"
            )
        return self._take(found[0])

    def usual_pair(self, pairs: Sequence[tuple[str, str]]) -> tuple[Key | None, Key | None]:
        if not self._called(names.TEXT[0]):
            for first, second in pairs:
                if (text := self._called([first])) and (pair := self._called([second])):
                    return self._take(text[0]), self._take(pair[0])
        return None, None

    def named(self, tiers: Sequence[Sequence[str]], role: str, flag: str) -> Key | None:
        for tier in tiers:
            found = self._called(tier)
            if len(found) > 1:
                raise self.unclear(f"may have {role} in {self._either(found)}", flag)
            if found:
                return self._take(found[0])
        return None

    def optional(self, flag: str, word: str | None, usual: Sequence[str]) -> Key | None:
        """A column that need not exist. Records with keys may have it only after the sample."""
        if word is not None:
            return self.flagged(flag, word, share=True)
        found = [key for name in usual for key in self._called([name])]
        if found:
            return self._take(found[0])
        return usual[0] if self._keyed and usual[0] not in self._table.columns else None

    def named_labels(self, wanted: LabelColumn, known: Collection[str]) -> list[Key]:
        if not self._called(["label", "labels"]) and not wanted.numeric:
            binary = self._binary_columns()
            if listed := [key for key in binary if labels.tidy(self._table.columns[key]) in known]:
                return [self._take(key) for key in listed]
            usual = self._called(names.CLASSES + names.NUMBERS)
            if wanted.multi_hot and len(binary) > 1 and set(usual) <= set(binary):
                return [self._take(key) for key in binary]
        found = self.named(wanted.names, "the labels", "--label-column")
        return [] if found is None else [found]

    def wordiest(self) -> Key:
        """The column with by far the most words, where repeated cells count for little."""
        scores = {
            key: sum(map(names.words, {cell for cell in self._cells(key) if isinstance(cell, str)}))
            for key in self._keys
        }
        ranked = sorted(scores, key=lambda key: -scores[key])
        if len(self._table.columns) == 1 and ranked:
            return self._take(ranked[0])
        if not ranked or not scores[ranked[0]]:
            raise self.unclear("has no column that looks like text", "--text-column")
        rivals = [key for key in ranked if scores[key] * 2 > scores[ranked[0]]]
        if len(rivals) > 1:
            flags = "--text-column (and --pair-column, to use two)"
            raise self.unclear(f"may have the text in {self._either(rivals)}", flags)
        return self._take(ranked[0])

    def likely_labels(self, wanted: LabelColumn) -> list[Key]:
        cells = {key: [str(cell) for cell in self._cells(key)] for key in self._keys}
        found = [key for key in cells if cells[key] and not self._is_index(key, cells[key])]
        if wanted.numeric:
            found = [key for key in found if names.mostly(list(map(names.is_numeric, cells[key])))]
        else:
            binary = [key for key in found if self._keys[key] and self.is_binary(key)]
            if len(binary) > 1 and all(
                sum(labels.binary(cell_of(record.values, key)) is True for key in binary) == 1
                for record in self._table.sample
            ):
                return binary
            if len(found) > 1 or len(self._table.sample) > 50:  # Labels repeat; ids do not.
                found = [key for key in found if len(set(cells[key])) < 0.9 * len(cells[key])]
        if len(found) > 1:
            raise self.unclear(f"may have the labels in {self._either(found)}", "--label-column")
        if not found:
            raise self.unclear("has no column that looks like labels", "--label-column")
        return found

    def with_text(self) -> tuple[Key, ...]:
        """The columns whose cells are phrases, or that are named as texts are."""
        usual = {*names.TEXT[0], *names.TEXT[1], *names.MAYBE_TEXT}
        found = []
        for key, name in self._keys.items():
            words = [names.words(cell) for cell in self._cells(key)]
            if words and sum(words) >= len(words) * (1 if name in usual else 3):
                found.append(key)
        return tuple(found)

    def is_binary(self, key: Key) -> bool:
        cells = self._cells(key)
        return names.mostly([labels.binary(cell) is not None for cell in cells])

    def _is_index(self, key: Key, cells: list[str]) -> bool:
        """Whether a column numbers the rows, in order or as a shuffled data frame's index does."""
        titles = self._table.columns
        untitled = key == 0 and not titles[0] and any(titles.values())
        distinct = len(set(cells)) == len(cells) and all(map(str.isdecimal, cells))
        named = _INDEX.fullmatch(titles[key]) is not None
        return _counts_rows(cells) or (distinct and (untitled or named))

    def _binary_columns(self) -> list[Key]:
        """The 0/1 columns. Where a blank means 0, so is one that is blank in the whole sample."""
        filled = {key: len(self._cells(key)) for key, name in self._keys.items() if name}
        binary = [key for key in filled if self.is_binary(key)]
        sparse = binary and all(all(map(labels.binary, self._cells(key))) for key in binary)
        return [key for key in filled if key in binary or (sparse and not filled[key])]

    def _cells(self, key: Key) -> list[Any]:
        cells = (cell_of(record.values, key) for record in self._table.sample)
        return [cell for cell in cells if not names.is_blank(cell)]

    def _called(self, usual: Sequence[str]) -> list[Key]:
        return [key for key, name in self._keys.items() if name in usual]

    def _take(self, key: Key) -> Key:
        self._keys.pop(key, None)
        return key

    def _either(self, keys: Sequence[Key]) -> str:
        return " or ".join(title_of(self._table, key) for key in keys[:6])

    def unclear(self, problem: str, flag: str) -> UsageError:
        return UsageError(f"{self._name} {problem}. Choose with {flag}. {self._overview()}")

    def _overview(self) -> str:
        first = self._table.sample[0].values
        shown = [
            f"{number} {title:.40}" if title else f"{number} ({cell_of(first, key)!s:.20}…)"
            for number, (key, title) in enumerate(self._table.columns.items())
        ]
        shown += [
            f"{title}.{inner}"
            for key, title in self._table.columns.items()
            if title and isinstance(nested := printed.unpacked(cell_of(first, key)), dict)
            for inner in nested
        ]
        return f"Read as {self._table.form}, its columns are: {labels.listed(shown, 30)}."


def title_of(table: Table, key: Key) -> str:
    return repr(table.columns[key]) if table.columns[key] else f"column {key}"


def _counts_rows(cells: list[str]) -> bool:
    counting = ([str(start + n) for n in range(len(cells))] for start in (0, 1))
    return len(cells) > 3 and cells in counting
