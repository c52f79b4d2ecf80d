"""Which column holds what: by flag, else as in training, else by its usual name or its cells."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from trainer.data import labels, names
from trainer.data.remembered import Input
from trainer.data.settings import ReadSettings
from trainer.data.table import Column, Record, Table
from trainer.errors import UsageError
from trainer.settings import suggestion

T = TypeVar("T")


@dataclass(frozen=True)
class Role:
    """A column that a task declares."""

    name: str
    flag: str = ""
    names: Sequence[Sequence[str]] = ()  # An earlier tuple wins; a tie within one is ambiguous.
    incidental: bool = False  # It may have another role too, and only later records may have it.


TEXT = Role("text", "--text-column", names.TEXT)
PAIR = Role("pair", "--pair-column", ((names.PAIR,),))
GROUP = Role("group", "--group-column", tuple(zip(names.GROUP)), incidental=True)
ID = Role("id", "--id-column", tuple(zip(names.ID)), incidental=True)


@dataclass
class OpenFile:
    """A table that is being read: what is known beforehand, and what is learned on the way."""

    name: str
    table: Table
    read: ReadSettings
    trained: Input | None = None  # None for the training rows themselves
    number: int = 0  # among the files of its split
    keep_empty: bool = False  # whether a null text is an empty one, and no bad row
    reread: Callable[[], Iterator[Record]] | None = None  # without using up `table.records`
    # By column and case-folded label, its first spelling and that one's line. Files share them.
    spellings: dict[str, dict[str, tuple[str, int]]] = field(default_factory=dict)
    input: dict[str, Any] = field(default_factory=dict)  # fields of `Input`, for a model to keep
    assumed_mark: str | None = None  # for decimals in 1.200, where this file does not show it
    doubts: dict[str, tuple[int, str]] = field(default_factory=dict)  # by flag: line, message
    decided: dict[tuple[str, str], Any] = field(default_factory=dict)  # Its pieces share them.
    piece: int = 0  # the index of the piece that is being read; lines count from its start
    line: int = 0  # of the record that is being read

    def doubt(self, flag: str, message: str) -> None:
        """Only the flag can settle this. The command stops, once it has reported any bad rows."""
        self.doubts.setdefault(flag, (self.line, message))

    def again(self) -> Iterator[Record]:
        """The sound records of the whole file, for what the sample cannot decide."""
        records = self.reread() if self.reread else self.table.sample
        return (record for record in records if not record.problem)

    def whole(self, column: Column) -> Iterator[Any]:
        return map(column.get, self.again())

    def once(self, question: str, column: Column, answer: Callable[[], T]) -> T:
        """What takes the whole file to tell. It is not read again for each piece."""
        if (key := (question, column.as_flag)) not in self.decided:
            self.decided[key] = answer()
        return self.decided[key]

    def has(self, word: str) -> bool:
        """Whether it has this column of the training file."""
        found, trained = self.table.find(word), self.trained or Input()
        if len(found) != 1 or not word.isdecimal() or found[0].title == word:
            return len(found) == 1
        # A task's other columns may be followed by any number more, as predicates are.
        open_ended = self.table.by_word and bool(trained.other_columns)
        return not found[0].title and (len(self.table.titles) == trained.width or open_ended)


class Columns:
    """Gives a file's columns their roles. Those that flags name have theirs from the start."""

    def __init__(
        self, file: OpenFile, roles: Sequence[Role], flags: Sequence[tuple[str, str]] = ()
    ) -> None:
        self._file, self._flags = file, [*file.read.columns, *flags]
        self.free = list(file.table.columns)
        self._chosen: dict[Role, list[Column]] = {role: [] for role in roles}
        for role in roles:
            if not role.incidental:
                self._take_flagged(role)

    def __getitem__(self, role: Role) -> list[Column]:
        return self._chosen[role]

    def take(self, role: Role, *columns: Column) -> list[Column]:
        self._chosen[role] += columns
        self.free = [column for column in self.free if column not in columns]
        return self._chosen[role]

    def find(self, role: Role) -> Column | None:
        """The column that has this role, or that has a usual name for it."""
        self._take_flagged(role)
        for tier in () if self[role] else role.names:
            found = self.called(tier)
            if len(found) > 1 and not role.incidental:
                raise self.ambiguous(role, found)
            if found:
                return self.take(role, found[0])[0]
        table = self._file.table
        if role.incidental and not self[role] and isinstance(table.sample[0].values, dict):
            late = role.names[0][0]
            return None if late in table.titles else Column(table, late, late)
        return next(iter(self[role]), None)

    def need(self, role: Role, problem: str) -> Column:
        if (found := self.find(role)) is None:
            raise self.unclear(problem, role.flag)
        return found

    def find_pair(self, first: Role, second: Role, pairs: Sequence[tuple[str, str]]) -> None:
        """Two columns whose names go together, unless either role has one or `text` is there."""
        for one, other in () if self[first] or self[second] or self.called(["text"]) else pairs:
            if (ones := self.called([one])) and (others := self.called([other])):
                self.take(first, ones[0])
                self.take(second, others[0])
                return

    def wordiest(self, role: Role, advice: str = "") -> Column:
        """The role's column or else the one with by far the most words, not counting repeats."""
        if not self[role]:
            texts = {each: {c for c in each.sample if isinstance(c, str)} for each in self.free}
            words = {column: sum(map(names.words, cells)) for column, cells in texts.items()}
            rivals = [column for column in words if words[column] * 2 > max(words.values())]
            rivals = self.free if len(self._file.table.titles) == 1 else rivals
            if not rivals:
                raise self.unclear("has no column that looks like text", role.flag)
            if len(rivals) > 1:
                raise self.ambiguous(role, rivals, advice)
            self.take(role, *rivals)
        return self[role][0]

    def called(self, usual: Sequence[str]) -> list[Column]:
        return [column for column in self.free if column.name in usual]

    def unread_texts(self) -> list[Column]:
        """The free columns whose cells are phrases, or that are named as texts are."""
        usual = {*names.TEXT[0], *names.TEXT[1], *names.MAYBE_TEXT}
        return [
            column
            for column in self.free
            if column.words >= len(column.filled) * (1 if column.name in usual else 3) > 0
        ]

    def describe(self) -> str:
        table = self._file.table
        if table.plain and not table.titles[0]:
            return "one text a line"
        chosen = ((role, columns) for role, columns in self._chosen.items() if columns)
        return ", ".join(f"{role.name} from {listed(columns)}" for role, columns in chosen)

    def flagged(self, flag: str, word: str) -> Column:
        found = self._file.table.find(word)
        if len(found) > 1:
            raise self.unclear(f"has several columns named {word!r}", f"{flag} and a number")
        if not found:
            hint = suggestion(word, filter(None, self._file.table.titles.values()))
            problem = f"{self._file.name} has no column {word!r} ({flag})."
            raise UsageError(f"{problem}{hint} {self._overview()}")
        return found[0]

    def ambiguous(self, role: Role, found: Sequence[Column], advice: str = "") -> UsageError:
        either = " or ".join(map(str, found[:6]))
        return self.unclear(f"may have the {role.name} in {either}", role.flag + advice)

    def unclear(self, problem: str, flag: str) -> UsageError:
        return UsageError(f"{self._file.name} {problem}. Choose with {flag}. {self._overview()}")

    def _take_flagged(self, role: Role) -> None:
        for flag, word in [each for each in self._flags if each[0] == role.flag]:
            self._flags.remove((flag, word))
            if (column := self.flagged(flag, word)) in self[role]:
                continue
            if not (column in self.free or column.path or role.incidental):
                raise UsageError(f"{flag} names {column}, which is taken already")
            self.take(role, column)

    def _overview(self) -> str:
        table = self._file.table
        shown = [
            f"{number} {each.title:.40}" if each.title else f"{number} ({each.sample[0]!s:.20}…)"
            for number, each in enumerate(table.columns)
        ]
        nested = (each for each in table.columns if each.title and type(each.values[0]) is dict)
        shown += [f"{each.title}.{inner}" for each in nested for inner in each.values[0]]
        return f"Read as {table.form}, its columns are: {labels.listed(shown, 30)}."


def listed(columns: Sequence[Column]) -> str:
    return labels.listed(map(str, columns))


def is_binary(cells: Sequence[Any]) -> bool:
    return names.mostly([labels.binary(cell) is not None for cell in cells])
