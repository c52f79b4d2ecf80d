"""What reading found beside the rows, and what stops a command once all are read."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from trainer import console
from trainer.data import label_parser, labels
from trainer.data.columns import OpenFile
from trainer.data.settings import ReadSettings
from trainer.data.sources import Source
from trainer.data.table import place
from trainer.errors import UsageError
from trainer.text.cleaning import printable

KEPT = 1000  # bad rows; without --skip-bad-rows, reading stops there
SHOWN = 10
_FEWEST_OF_A_CLASS = 3  # bad rows; a rarer label is taken for a slip
_DECIMAL = "--decimal-mark"  # a doubt that another file may settle


@dataclass
class Findings:
    """What reading found. It holds no path, so it stays true for a cached copy of the rows."""

    layouts: list[str] = field(default_factory=list)  # for each file, in words
    units: list[str] = field(default_factory=list)  # for each file: "line" or "row"
    declared: list[str] = field(default_factory=list)  # labels that have a 0/1 column
    bad_count: int = 0
    bad: list[tuple[int, int, int, str]] = field(default_factory=list)  # file, line, item, cause
    unlabelled: dict[str, int] = field(default_factory=dict)  # rows left out, by what marks them
    warnings: list[tuple[int, str]] = field(default_factory=list)  # file, message
    input: dict[str, Any] = field(default_factory=dict)  # of the first file: `remembered.Input`
    lines: int = 0  # of a piece
    kept: dict[str, None] = field(default_factory=dict)  # the sound rows' labels; "" for none
    lost: dict[str, int] = field(default_factory=dict)  # the bad rows of each label
    doubts: list[tuple[int, str, int, str]] = field(default_factory=list)  # file, flag, line, why
    marks: list[tuple[int, Any, Any]] = field(default_factory=list)  # file; decimal: shown, assumed
    spellings: dict[str, dict[str, tuple[str, int]]] = field(default_factory=dict)
    separator: str | None = None  # between the labels of the last file

    @property
    def left_out(self) -> int:
        return self.bad_count + sum(self.unlabelled.values())

    def bad_rows(self, paths: Sequence[str]) -> list[str]:
        return [
            f"{place(paths[file], self.units[file], line, item)}: {printable(cause)}"
            for file, line, item, cause in self.bad
        ]

    def listing(self, paths: Sequence[str]) -> str:
        more = [f"and {self.bad_count - SHOWN:,} more"] if self.bad_count > SHOWN else []
        return "".join(f"\n  {line}" for line in self.bad_rows(paths)[:SHOWN] + more)

    def say_layouts(self, paths: Sequence[str]) -> None:
        for layout in dict.fromkeys(self.layouts):
            alike = [path for path, own in zip(paths, self.layouts, strict=False) if own == layout]
            console.say(f"{labels.listed(alike, 2)}: {layout}")

    def say_warnings(self, paths: Sequence[str]) -> None:
        for message in dict.fromkeys(message for _, message in self.warnings):
            alike = [paths[file] for file, own in self.warnings if own == message]
            console.warn(f"{labels.listed(alike, 2)}: {message}")
        for sign, rows in self.unlabelled.items():
            left_out = console.count(rows, "unlabelled row")
            console.warn(f"{labels.listed(paths, 2)}: left out {left_out} ({sign}).")
        if self.bad_count:
            console.warn(
                f"skipped {console.count(self.bad_count, 'bad row')}:{self.listing(paths)}"
            )

    def note_kept(self, labelled: Iterable[Sequence[str]]) -> None:
        """The labels of sound rows."""
        self.kept |= {name: None for names in labelled for name in names or [""]}

    def note_bad(self, line: int, item: int, cause: str, lost: Iterable[str]) -> None:
        """A bad row of the last file, and the labels that it would have had."""
        self.bad_count += 1
        for name in lost:
            self.lost[name] = self.lost.get(name, 0) + 1
        if len(self.bad) < KEPT:
            self.bad.append((len(self.units) - 1, line, item, cause))

    def note(self, file: OpenFile) -> None:
        """What was learned of the last file."""
        number = len(self.units) - 1
        self.warnings += [(number, message) for message in file.table.warnings]
        self.doubts += [(number, flag, *doubt) for flag, doubt in file.doubts.items()]
        self.marks.append((number, file.input.get("decimal_mark"), file.assumed_mark))
        self.input, self.spellings = self.input or file.input, file.spellings
        self.separator = file.input.get("separator")

    def add(self, piece: Findings, file: int, before: int, merge: bool = False) -> dict[str, str]:
        """Take in the next piece, which starts after `before` lines of its file.

        Returns the first spelling of each label that it spells otherwise, if they are to `merge`.
        """
        if file == len(self.units):
            self.units, self.separator = self.units + piece.units, None
            self.layouts += piece.layouts
            self.declared += piece.declared
        self.layouts[file] = max(self.layouts[file], *piece.layouts, key=len)
        self.bad_count += piece.bad_count
        bad = [(file, before + line, item, cause) for _, line, item, cause in piece.bad]
        self.bad += bad[: KEPT - len(self.bad)]
        for own, more in ((self.unlabelled, piece.unlabelled), (self.lost, piece.lost)):
            own |= {key: own.get(key, 0) + count for key, count in more.items()}
        self.warnings += [(file, m) for _, m in piece.warnings if (file, m) not in self.warnings]
        self.doubts += [(file, flag, before + line, why) for _, flag, line, why in piece.doubts]
        self.marks += [(file, shown, assumed) for _, shown, assumed in piece.marks]
        if not file or not self.input:
            self.input |= {key: v for key, v in piece.input.items() if not self.input.get(key)}
        self.separator = self.separator or piece.separator
        if piece.separator not in (None, self.separator):
            why = label_parser.with_two_separators([str(self.separator), str(piece.separator)])
            self.doubts.append((file, "--label-separator", before + 1, f"by here or soon, {why}."))
        respelled = {}
        for column, spellings in piece.spellings.items():
            seen = self.spellings.setdefault(column, {})
            for folded, (name, line) in spellings.items():
                if (first := seen.setdefault(folded, (name, before + line))[0]) != name:
                    respelled[name], why = first, label_parser.in_two_cases(first, name)
                    self.doubts += [] if merge else [(file, "--label-case", before + line, why)]
        self.kept |= {respelled.get(name, name): None for name in piece.kept}
        return respelled

    def is_fatal(self, read: ReadSettings) -> bool:
        """Whether `check` will raise, whatever else is read."""
        doubted = any(flag != _DECIMAL for _, flag, _, _ in self.doubts)
        return doubted or (self.bad_count > 0 and not read.skip_bad_rows)

    def check(self, sources: Sequence[Source], read: ReadSettings) -> None:
        """Raise for bad rows, and for what only a flag can settle."""
        paths = [source.name for source in sources]
        if self.bad_count:
            self._check_bad_rows(paths, read)
        # The files of one split hold one column, so none may assume a mark that another rules out.
        shown = {mark: paths[file] for file, mark, _ in self.marks if mark}
        assumed = {file: mark for file, _, mark in self.marks if mark and shown}
        for file, own in assumed.items():
            for mark in shown.keys() - {own}:
                raise UsageError(
                    f"{paths[file]} has numbers whose mark may be for thousands or decimals, and "
                    f"{shown[mark]} marks decimals with {mark!r}. Join the files into one, or "
                    "write the numbers with no mark between thousands."
                )
        for file, flag, line, why in self.doubts:
            if flag != _DECIMAL or file not in assumed:
                raise UsageError(f"{place(paths[file], self.units[file], line)}: {printable(why)}")

    def _check_bad_rows(self, paths: Sequence[str], read: ReadSettings) -> None:
        often = (name for name, rows in self.lost.items() if rows >= _FEWEST_OF_A_CLASS)
        classes = [name for name in often if name not in self.kept]
        complete = read.skip_bad_rows or self.bad_count < KEPT
        if classes and self.kept and complete:
            advice = (
                "Correct the data. Skipping these would drop every row of "
                f"{labels.listed(classes)}; if that is meant, take those rows out of the file."
            )
        elif read.skip_bad_rows:
            return
        elif self.kept:
            advice = "Correct the data, or go on without such rows by --skip-bad-rows."
        else:
            advice = "No row could be read. Correct the data, or check --task and the column flags."
        raise UsageError(
            f"{'at least ' * (not complete)}{console.count(self.bad_count, 'bad row')}:"
            f"{self.listing(paths)}\n{advice}"
        )
