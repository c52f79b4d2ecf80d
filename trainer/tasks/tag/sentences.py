"""From a record to sentences that have one tag in each column for each word."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import regex

from trainer.console import count
from trainer.data import printed
from trainer.data.label_parser import LabelParser
from trainer.data.labels import BadRow, Labelling
from trainer.data.readers.conll import UNIVERSAL, is_universal
from trainer.data.readers.records import Key, Record, Table, cell_of
from trainer.data.readers.text import UNDECODABLE
from trainer.data.remembered import Input
from trainer.tasks.tag import schemes
from trainer.tasks.tag.character_spans import SpanTagger
from trainer.tasks.tag.columns import ROLES, WordColumns
from trainer.tasks.tag.tagging import Raw, Sentence, Tagging

LONGEST = 100_000  # characters. All the windows of a sentence are in memory together.
_ALONE = r"\p{Han}\p{Hiragana}\p{Katakana}"
_WORD = regex.compile(rf"(?:(?=[[\p{{L}}\p{{N}}]--[{_ALONE}]])\X)+|(?=\S)\X", regex.VERSION1)
_CHARACTER = regex.compile(r"(?=\S)\X")
_SURROGATE = re.compile("[\ud800-\udfff]")
_NO_PREDICATE = ("_", "-", "")
_BRACKETS = re.compile(r"(?:\(([^()*]+))?\*(\))?")
_CellReader = Callable[[Any], str | None]


class SentenceMaker:
    def __init__(
        self,
        table: Table,
        columns: WordColumns,
        labelling: Labelling | None,
        model: Tagging | None,
        trained: Input | None = None,
    ) -> None:
        """Makes the sentences of one file. Without a `labelling`, no tags are read."""
        self.table, self.columns, self._labelled = table, columns, labelling is not None
        self.spans = SpanTagger()
        self.parsers = {
            name: LabelParser(
                labelling or Labelling(),
                table,
                key,
                None,
                trained if len(columns.tags) == 1 else None,
            )
            for name, key in columns.tags.items()
        }
        self._tags = {name: self._tag_reader(name, model) for name in columns.tags}
        self._roles = LabelParser(labelling or Labelling(), table).whole
        self._features = dict.fromkeys(columns.features, LabelParser(Labelling(), table).whole)
        self._by_character = model is not None and model.by_character

    def make(self, record: Record) -> list[Sentence]:
        """One sentence; or, from proposition columns, one for each predicate."""
        values, chosen = record.values, self.columns
        propositions = self.table.by_word and chosen.predicate is not None
        if self.table.by_word:
            self._check_width(len(values), propositions)
        try:
            sentence = self._words(record)
            if chosen.spans:
                record = self._with_tags(record, sentence)
            sentence = sentence._replace(
                tags=_columns(record, sentence, chosen.tags, self._tags),
                features=_columns(record, sentence, chosen.features, self._features),
            )
            if propositions:
                return self._propositions(record, sentence)
            if chosen.predicate is not None:
                return [sentence._replace(predicate=_index(values[chosen.predicate], sentence))]
        except KeyError as error:
            raise BadRow(f"it has no {error.args[0]!r}") from None
        return [sentence]

    def _tag_reader(self, name: str, model: Tagging | None) -> _CellReader:
        """Reads `PER-B` as `B-PER` where the whole column is so written, unless the model is."""
        whole = self.parsers[name].whole
        cells = map(printed.unpacked, self.table.sampled(self.columns.tags[name]))
        lists = (cell.split() if isinstance(cell, str) else cell for cell in cells)
        tags = (str(tag) for each in lists if isinstance(each, list) for tag in each)
        trained = (
            (tag for each in model.columns if each.name == name for tag in each.values)
            if model
            else ()
        )
        if not schemes.has_suffixes(tags) or schemes.has_suffixes(trained):
            return whole
        self.table.file_findings.changed("tags such as PER-B now mark spans, as B-PER does")
        return lambda cell: whole(schemes.prefixed(str(cell).strip()))

    def _with_tags(self, record: Record, sentence: Sentence) -> Record:
        """The record with a list of tags in place of its character spans."""
        if not (sentence.raw and sentence.words):
            raise BadRow("it has no text for its spans")
        (key,) = self.columns.tags.values()
        values = record.values.copy()
        values[key] = self.spans.tags(sentence.raw, cell_of(values, key), record.line)
        return record._replace(values=values)

    def _check_width(self, width: int, propositions: bool) -> None:
        """Refuse a wrong number of columns. Proposition columns may vary in number."""
        usual = len(self.table.columns)
        if is_universal(self.table):
            fits = width >= len(UNIVERSAL)
        else:
            fits = width > int(self.columns.predicate or 0) if propositions else width == usual
        if not fits:
            raise BadRow(f"it has {count(width, 'column')}, and other lines have {usual}")

    def _words(self, record: Record) -> Sentence:
        values, words, text = record.values, self.columns.words, self.columns.text
        raw = words is None or (
            text is not None and isinstance(values, dict) and values.get(words) is None
        )
        cell = values[text if raw else words]
        if raw and not isinstance(cell, list | tuple):
            if isinstance(cell, dict):
                raise BadRow(f"its text is {cell!r:.40}, not a string")
            return split("" if cell is None else _clean(str(cell)), self._by_character)
        found = _items(cell, "its words")
        for at, word in enumerate(found):
            if not isinstance(word, str | int | float) or word != word:
                raise _bad_word(record, at, f"{word!r:.40} is not a word")
            if UNDECODABLE in str(word):
                cause = "a word has bytes that are not in the file's encoding (see --encoding)"
                raise _bad_word(record, at, cause)
        if self._labelled and all(word == "" for word in found):
            raise BadRow("it has no words")
        return _checked(Sentence(tuple(_clean(str(word)) for word in found), {}, {}))

    def _propositions(self, record: Record, sentence: Sentence) -> list[Sentence]:
        marks = int(self.columns.predicate or 0)
        cells = record.values.get(marks, ())
        predicates = [at for at, cell in enumerate(cells) if cell not in _NO_PREDICATE]
        if not self._labelled:
            return [sentence._replace(predicate=at) for at in predicates]
        roles = [cells for key, cells in record.values.items() if key > marks]
        filler = not predicates and all(set(cells) <= {"_", "*"} for cells in roles)
        if len(roles) != len(predicates) and not filler:
            raise BadRow(
                f"column {marks} marks {count(len(predicates), 'predicate')}, and is followed by "
                f"{count(len(roles), 'column')} of roles (see --predicate-column)"
            )
        tags = (_parsed(record, sentence, ROLES, _as_bio(record, c), self._roles) for c in roles)
        pairs = zip(predicates, tags, strict=False)
        return [sentence._replace(predicate=at, tags={ROLES: column}) for at, column in pairs]


def split(text: str, by_character: bool) -> Sentence:
    """Raw text as words: runs of letters and digits, and each other character, Chinese included."""
    if len(text) > LONGEST:
        raise BadRow(f"its text is over the limit of {LONGEST:,} characters; cut it into parts")
    offsets = [[*found.span()] for found in (_CHARACTER if by_character else _WORD).finditer(text)]
    words = tuple(text[start:end] for start, end in offsets)
    return Sentence(words, {}, {}, raw=Raw(text, offsets))


def _checked(sentence: Sentence) -> Sentence:
    if sum(map(len, sentence.words)) + len(sentence.words) > LONGEST:
        raise BadRow(
            f"the sentence is over the limit of {LONGEST:,} characters; in CoNLL columns, a blank "
            "line must follow each sentence"
        )
    return sentence


def _clean(text: str) -> str:
    """Replace lone surrogates, keeping the text's length so that offsets hold."""
    if UNDECODABLE in text:
        raise BadRow("its text has bytes that are not in the file's encoding (see --encoding)")
    return _SURROGATE.sub("\ufffd", text)


def _items(cell: Any, what: str) -> Sequence[Any]:
    """A list; or one cell of a table, with a printed list in it or with spaces between items."""
    if isinstance(cell, str):
        members = printed.parse(cell.strip())
        if members is None and re.match(r"""\s*\[['"]\S*['"],? """, cell):
            raise BadRow(f"{what} look like a list, but it is damaged: {cell!r:.40}")
        return members if isinstance(members, list) else cell.split()
    if not isinstance(cell, list | tuple):
        raise BadRow(f"{what} are {cell!r:.40}, not a list")
    return cell


def _columns(
    record: Record, sentence: Sentence, keys: Mapping[str, Key], readers: Mapping[str, _CellReader]
) -> dict[str, list[str]]:
    return {
        name: _parsed(record, sentence, name, record.values[key], readers[name])
        for name, key in keys.items()
    }


def _parsed(
    record: Record, sentence: Sentence, name: str, cell: Any, read: _CellReader
) -> list[str]:
    cells = _items(cell, f"its {name!r}")
    if len(cells) != len(sentence.words):
        raise BadRow(
            f"it has {count(len(sentence.words), 'word')}, but {len(cells):,} in {name!r}; "
            "each word needs exactly one"
        )
    found: list[str] = []
    try:
        for tag in map(read, cells):
            if tag is None:
                raise BadRow("a word has an empty cell; write O, or _, where it has no tag")
            found.append(tag)
    except BadRow as error:
        raise _bad_word(record, len(found), str(error)) from None
    return found


def _index(cell: Any, sentence: Sentence) -> int:
    text, words = str(cell).strip(), len(sentence.words)
    if not (text.isdecimal() and len(text) < 10 and int(text) < words):
        raise BadRow(
            f"its predicate is {cell!r:.40}, not the number of one of its {words:,} words, from 0"
        )
    return int(text)


def _as_bio(record: Record, cells: Sequence[str]) -> Sequence[str]:
    """Roles in the brackets of CoNLL-2005, `(A0*` `*` `*)`, become BIO. Others stay as they are."""
    if not any("*" in cell for cell in cells):
        return cells
    tags, role = [], None
    for at, cell in enumerate(cells):
        found = _BRACKETS.fullmatch(cell)
        if not found or (found[1] and role) or (found[2] and not (found[1] or role)):
            raise _bad_word(record, at, f"the brackets of {cell!r:.40} are nested or do not match")
        tags.append(f"B-{found[1]}" if found[1] else f"I-{role}" if role else "O")
        role = None if found[2] else found[1] or role
    if role:
        raise _bad_word(record, len(cells) - 1, f"the bracket of {role} is never closed")
    return tags


def _bad_word(record: Record, at: int, cause: str) -> BadRow:
    return BadRow(cause, record.lines[at]) if record.lines else BadRow(f"word {at + 1}: {cause}")
