"""From a column's cells to label names. How they are written is decided once for the column."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

from trainer.data import printed
from trainer.data.columns import OpenFile
from trainer.data.labels import LONGEST_LABEL, Labelling, is_on, listed, tidy
from trainer.data.layouts.texts import FASTTEXT_LABEL
from trainer.data.readers.text import UNDECODABLE
from trainer.data.remembered import Input
from trainer.data.table import SAMPLE, BadRow, Column, Unlabelled
from trainer.settings import suggestion
from trainer.text.cleaning import SURROGATE

NO_LABEL = ("-", "-1")  # what data sets write for a row that nobody labelled
_SEPARATORS = {",": "[,，]", ";": "[;；]", "|": r"\|", "、": "、"}
_SHEET_ERROR = re.compile(r"#(N/A|REF!|VALUE!|DIV/0!|NAME\?|NUM!|NULL!)")
_NUMBERS = re.compile(r"[-\d.\s,;|]*")
_MOST_REMEMBERED = 20_000


class LabelParser:
    """Reads the labels in a column. Without a column, it only checks names."""

    def __init__(
        self,
        labelling: Labelling,
        file: OpenFile,
        column: Column | None = None,
        trained: Input | None = None,
    ) -> None:
        self._labelling, self._known = labelling, frozenset(labelling.known)
        self._file, self._column, self._trained = file, column, trained or Input()
        self._numbered = labelling.numbered and not any(map(str.isdecimal, labelling.known))
        self._case = file.read.label_case or ("merge" if self._trained.published else None)
        # By its case-folded form, each known label that no other shares it with.
        folded = Counter(map(str.casefold, labelling.known))
        self._spellings = {n.casefold(): n for n in labelling.known if folded[n.casefold()] == 1}
        self._separators_seen: set[str] = set()
        self._remembered: dict[Any, tuple[str, ...]] = {}
        self._file_names = self._names_in_file()
        self.remark = ""  # to add to a description of the file's columns, once its cells are read

    def names(self, cell: Any, split: bool = True) -> tuple[str, ...]:
        found = self._remembered.get(key := _key(cell))
        if found is None:
            parts = self._parts(cell) if split else [tidy(cell)]
            if split and len(parts) == 1 and self._means_unlabelled(parts[0]):
                raise Unlabelled(f"the label {parts[0]}")
            found = self.checked(parts)
            if len(self._remembered) < _MOST_REMEMBERED:
                self._remembered[key] = found
        return found

    def known_names(self, cells: list[Any]) -> list[Any] | None:
        """The names in each cell, if all of them have been read before."""
        found = list(map(self._remembered.get, map(_key, cells)))
        return None if None in found or None in cells else found

    def checked(self, parts: Iterable[str]) -> tuple[str, ...]:
        found = tuple(dict.fromkeys(self._resolved(part) for part in parts if part))
        if self._labelling.single and not found:
            raise BadRow("it has no label; this task takes exactly one")
        if self._labelling.single and len(found) > 1:
            raise BadRow(
                f"it has the labels {listed(found)}; this task takes exactly one "
                "(see --task multilabel)"
            )
        return found

    def of_bad_row(self, cell: Any) -> list[str]:
        """The labels that a bad row would have had, even those that --labels lacks."""
        try:
            return [*self.names(cell)]
        except BadRow:
            plain = isinstance(cell, str | int) and re.fullmatch(r"[\w -]+", tidy(cell))
            return [tidy(cell)] if plain else []

    # Decisions about the whole column

    def _names_in_file(self) -> tuple[str, ...]:
        """What the file calls its integer labels, unless the model knows them otherwise."""
        names = self._file.table.classes.get(self._column.key, ()) if self._column else ()
        if names:
            self._file.input["label_names"] = names
        elif self._holds_numbers and not any(map(str.isdecimal, self._trained.label_names)):
            names = self._trained.label_names
        if not self._known:
            return names
        names = tuple(map(self._spelled, names))
        if all(name.lstrip("-").isdecimal() for name in self._known):
            return names if self._known <= set(names) else ()
        return names if self._known.intersection(names) or not self._numbered else ()

    @cached_property
    def _holds_numbers(self) -> bool:
        """Whether most cells hold only numbers. Among words, `3` is a name like any other."""
        members = self._column.members if self._column else ()
        numeric = [bool(_NUMBERS.fullmatch(str(m))) for m in members if m not in ("", None)]
        return 2 * sum(numeric) >= len(numeric)

    @cached_property
    def _holds_two_bit_vectors(self) -> bool:
        """Whether `[0, 1]` is a multi-hot vector here, and not the labels 0 and 1."""
        cells = self._column.values if self._column else ()
        kinds = {tuple(re.findall(r"\d+", re.sub(r"\.0*", "", str(cell)))) for cell in cells} - {()}
        return len(kinds) > 1 and kinds <= set(itertools.product("01", repeat=2))

    def _means_unlabelled(self, mark: str) -> bool:
        named = self._file_names or self._file.input.get("label_names", ())
        if mark not in NO_LABEL or mark in self._known or mark in named:
            return False
        if named or self._labelling.closed:
            return True
        others = self._known or self._other_labels
        if mark == "-":
            return any(re.search(r"\w", other) for other in others)  # Beside `+` it is a class.
        if any(not _NUMBERS.fullmatch(other.lstrip("+")) for other in others):
            return True
        if self._file.read.minus_one:
            return self._file.read.minus_one == "unlabelled"
        is_sign = bool({"1", "+1"} & set(others)) and set(others) <= {"0", "1", "+1"}
        is_scale = any(other.startswith("-") for other in others)
        if self._known or not (is_sign or is_scale):
            self._file.doubt(
                "--minus-one",
                "-1 may be a label, or mark a row that has none. Say which: --minus-one label or "
                "--minus-one unlabelled.",
            )
        return False

    @cached_property
    def _other_labels(self) -> frozenset[str]:
        """Some labels beside `NO_LABEL`. A sorted file may have none in its sample."""
        if (column := self._column) is None:
            return frozenset()

        def others() -> Iterator[str]:
            for cell in self._file.whole(column):
                value = printed.unpacked(cell)
                for member in value if isinstance(value, list) else [value]:
                    if isinstance(member, str | int) and tidy(member) not in ("", *NO_LABEL):
                        yield tidy(member)

        some = itertools.islice(others(), 100 * SAMPLE)
        return self._file.once("labels", column, lambda: frozenset(some))

    # One cell

    def _parts(self, cell: Any) -> list[str]:
        if not isinstance(cell, list | dict):
            cell = self._split(tidy(cell))
        if isinstance(cell, dict):
            if not isinstance(cell.get("choices"), list):  # as Label Studio writes several
                return [tidy(name) for name, value in cell.items() if is_on(name, value)]
            cell = cell["choices"]
        parts = [tidy(part) for part in cell]
        if len(parts) < 2 or not set(parts) <= {"0", "1"}:
            return parts
        if not (len(parts) == 2 and self._holds_two_bit_vectors):
            if len(set(parts)) == len(parts):
                return parts
            if len(parts) == 2:
                raise BadRow("its labels look like a multi-hot vector, but other rows' do not")
        if len(parts) != len(self._labelling.known):
            raise BadRow(
                f"its labels look like a multi-hot vector of {len(parts)} entries; list the "
                "labels by name, or give --labels with a name for each entry"
            )
        return [name for name, bit in zip(self._labelling.known, parts, strict=True) if bit == "1"]

    def _split(self, text: str) -> list[Any] | dict[Any, Any]:
        single, given = self._labelling.single, self._file.read.label_separator
        separator = given or self._trained.separator
        if text in self._known or separator == "none":
            return [text]
        if (value := printed.parse(text)) is not None:
            return value
        if printed.looks_printed(text):
            raise BadRow(f"its labels {text!r:.40} look like a list or an object, but are damaged")
        if not single and re.fullmatch(r"\[[^\[]*\]|\{[^{]*\}", text):
            text = text[1:-1]
        if given is not None:
            return _cut(text, given)
        if (marked := FASTTEXT_LABEL.findall(text)) and not FASTTEXT_LABEL.sub("", text):
            return marked
        if single and not self._labelling.closed:
            return [text]
        for mark in (*filter(None, [separator]), *_SEPARATORS, "space") if self._known else ():
            parts = _cut(text, mark, wide=True)
            if all(self._spelled(part) in self._known or self._is_place(part) for part in parts):
                return parts
        return [text] if single else self._split_unknown(text)

    def _split_unknown(self, text: str) -> list[str]:
        """Split a cell that names new labels: as in training, or else at the column's one mark."""
        found = [mark for mark, pattern in _SEPARATORS.items() if re.search(pattern, text)]
        if self._trained.separator is not None:
            return _cut(text, self._trained.separator, wide=True)
        if re.fullmatch(r"\d+( +\d+)+", text) and self._holds_numbers:
            return text.split()
        if len(marks := self._separators_seen.union(found)) > 1:
            raise BadRow(with_two_separators(marks))
        self._separators_seen = marks
        if not found:
            return [text]
        self._file.input["separator"] = found[0]
        return _cut(text, found[0], wide=True)

    def _is_place(self, name: str) -> bool:
        """Whether a name is a number that stands for a label."""
        has_places = bool(self._numbered or self._file_names)
        return has_places and name.isdecimal() and len(name) < 10 and self._holds_numbers

    def _spelled(self, name: str) -> str:
        """As the model spells it, where case does not count: POSITIVE for positive."""
        return self._spellings.get(name.casefold(), name) if self._case == "merge" else name

    def _new(self, name: str) -> str:
        """A label that is not known, and that may be another in a different case."""
        if self._column is None or self._case == "keep":
            return name
        seen = self._file.spellings.setdefault(self._column.as_flag, {})
        folded = name.casefold()
        first = self._spellings.get(folded) or seen.setdefault(folded, (name, self._file.line))[0]
        if first == name or self._case == "merge":
            return first
        self._file.doubt("--label-case", in_two_cases(first, name))
        return name

    def _resolved(self, name: str) -> str:
        known, name = self._labelling.known, self._spelled(name)
        if self._file_names and self._is_place(name) and int(name) < len(self._file_names):
            self.remark = f"; numbers stand for labels (0 is {self._file_names[0]!r})"
            name = self._file_names[int(name)]
        if name in self._known:
            return name
        if self._numbered and self._is_place(name) and int(name) < len(known):
            self.remark = f"; numbers stand for labels (0 is {known[0]!r})"
            if self._trained.numbered is False and not self._trained.published:
                self._file.doubt(  # Nobody chose the order of the model's labels.
                    "--labels",
                    "its labels are numbers, but the model was trained on names. Say what they "
                    "stand for with --labels FILE, which has one name a line, the first for 0.",
                )
            return known[int(name)]
        if UNDECODABLE in name:
            raise BadRow("a label has bytes that are not in the file's encoding (see --encoding)")
        if _SHEET_ERROR.fullmatch(name) or SURROGATE.search(name):
            raise BadRow(f"{name!r} is an error value, not a label")
        if len(name) > LONGEST_LABEL:
            raise BadRow(f"a label is over the limit of {LONGEST_LABEL:,} characters")
        if self._trained.published and self._numbered and self._is_place(name):
            raise BadRow(f"there is no label {name}: the model numbers them 0 to {len(known) - 1}")
        if not self._labelling.closed:
            return self._new(name)
        if self._is_place(name):
            raise BadRow(f"there is no label {name}: --labels numbers them 0 to {len(known) - 1}")
        alike = [other for other in known if other.casefold() == name.casefold()]
        hint = f" Did you mean {alike[0]}?" if alike else suggestion(name, known)
        raise BadRow(f"the label {name!r} is not in --labels.{hint}")


def _key(cell: Any) -> Any:
    return cell if type(cell) is str else (repr(cell),)


def with_two_separators(marks: Iterable[str]) -> str:
    both = " and ".join(map(repr, sorted(marks)))
    return f"the labels hold both {both}; say which stands between labels with --label-separator"


def in_two_cases(first: str, name: str) -> str:
    return (
        f"the labels {first!r} and {name!r} differ only in case. Add --label-case merge to read "
        "them as one, or --label-case keep if they are two."
    )


def _cut(text: str, separator: str, wide: bool = False) -> list[str]:
    """Split at a value of --label-separator; with `wide`, at its full-width form too."""
    pattern = r"\s+" if separator == "space" else re.escape(separator)
    pattern = _SEPARATORS.get(separator, pattern) if wide else pattern
    return [tidy(part) for part in re.split(pattern, text) if part.strip()]
