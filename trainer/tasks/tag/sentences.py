"""From a record to sentences that have one tag in each column for each word."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import regex

from trainer.console import count
from trainer.data import printed
from trainer.data.columns import OpenFile
from trainer.data.label_parser import LabelParser
from trainer.data.labels import Labelling
from trainer.data.layouts.conll import UNIVERSAL, is_universal
from trainer.data.reader import Row
from trainer.data.table import BadRow, Column, Record, Unlabelled
from trainer.tasks.tag import character_spans, schemes
from trainer.tasks.tag.columns import ROLES, ColumnFlags, WordColumns
from trainer.tasks.tag.tagging import Raw, Sentence, Tagging
from trainer.text.cleaning import SURROGATE

LONGEST = 100_000  # characters of a labelled sentence, all of whose windows are in memory together
_IDEOGRAPHS = r"\p{Han}\p{Hiragana}\p{Katakana}"
_SYLLABLES = r"\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"  # where a span may end inside a run
# A run of letters and digits, or any one character.
_WORD, _SYLLABLE = (
    regex.compile(rf"(?:(?=[[\p{{L}}\p{{N}}]--[{alone}]])\X)+|(?=\S)\X", regex.VERSION1)
    for alone in (_IDEOGRAPHS, _IDEOGRAPHS + _SYLLABLES)
)
_CHARACTER = regex.compile(r"(?=\S)\X")
_NO_PREDICATE = ("_", "-", "")
_BRACKETS = re.compile(r"(?:\(([^()*]+))?\*(\))?")
_CellReader = Callable[[Any], tuple[str, ...]]


class SentenceReader(WordColumns):
    """A row's `extra` is a `Sentence`. Without a `labelling`, no tags are read."""

    def __init__(
        self, file: OpenFile, flags: ColumnFlags, labelling: Labelling | None, model: Tagging | None
    ) -> None:
        super().__init__(file, flags, labelling is not None, model)
        labelling, trained = labelling or Labelling(), file.trained
        self._tagger = character_spans.SpanTagger()
        self._parsers = {
            name: LabelParser(labelling, file, column, trained if len(self.tags) == 1 else None)
            for name, column in self.tags.items()
        }
        self._tag_readers = {name: self._tag_reader(name) for name in self.tags}
        self._role = _whole(LabelParser(labelling, file))
        self._feature_readers = dict.fromkeys(self.features, _whole(LabelParser(Labelling(), file)))
        # Text is cut alike in training and afterwards, and never by where its spans are.
        fine = (
            trained.by_syllable or trained.published if trained else bool(self.spans and self.raw)
        )
        self._word = _CHARACTER if model and model.by_character else _SYLLABLE if fine else _WORD
        file.input["by_syllable"] = fine

    def describe(self) -> str:
        return super().describe() + "".join(parser.remark for parser in self._parsers.values())

    def finish(self) -> None:
        self.table.warnings += self._tagger.warnings(self.table.where)

    def rows(self, record: Record) -> list[Row]:
        """One; or, from proposition columns, one for each predicate."""
        if self.labelled and record.unlabelled:
            raise Unlabelled(record.unlabelled)
        if self.table.by_word:
            self._check_width(len(record.values))
        sentence = self._sentence(record)
        cells = {name: column.cell(record) for name, column in self.tags.items()}
        if self.spans:
            cells = {name: self._tags_of_spans(record, sentence, cells[name]) for name in cells}
        features = {name: column.cell(record) for name, column in self.features.items()}
        sentence = sentence._replace(
            tags=_parsed(record, sentence, cells, self._tag_readers),
            features=_parsed(record, sentence, features, self._feature_readers),
        )
        if self.predicate is None:
            return [self.row(record, sentence.text(), None, (), sentence)]
        if self.table.by_word:
            found = self._propositions(record, sentence, int(self.predicate.key))
        else:
            found = [sentence._replace(predicate=_index(self.predicate.cell(record), sentence))]
        # A sentence's predicates stay on one side of a split, however the file lists them.
        return [self.row(record, each.text(), None, (), each, f"of {each.words}") for each in found]

    def _tag_reader(self, name: str) -> _CellReader:
        """Reads `PER-B` as `B-PER` where the whole column is so written, unless the model is."""
        whole, members = _whole(self._parsers[name]), self.tags[name].members
        tags = (tag for member in members if member is not None for tag in str(member).split())
        columns = self.model.columns if self.model else ()
        trained = (tag for column in columns if column.name == name for tag in column.values)
        if not schemes.has_suffixes(tags) or schemes.has_suffixes(trained):
            return whole
        return lambda cell: whole(schemes.prefixed(str(cell).strip()))

    def _tags_of_spans(self, record: Record, sentence: Sentence, cell: Any) -> list[str]:
        if self.words:
            return self._tagger.by_word(len(sentence.words), cell, self._inclusive, record.line)
        if not (sentence.raw and sentence.words):
            raise BadRow("it has no text for its spans")
        return self._tagger.by_character(sentence.raw, cell, record.line)

    @cached_property
    def _inclusive(self) -> bool:
        """Whether spans that count words include their end: as a flag or the spans show."""
        assert self.words
        assert self.spans
        if self.file.read.span_end:
            return self.file.read.span_end == "inclusive"
        for words, cell in zip(self.words.values, self.spans.sample, strict=True):
            with suppress(BadRow):
                for span in character_spans.entities(cell):
                    if span.end in (span.start, len(_items(words, "its words"))):
                        return span.end == span.start
        if self.words.name != "tokenizedtext":  # as GLiNER calls it
            advice = "Say which: --span-end inclusive or --span-end exclusive."
            self.file.doubt("--span-end", f"a span may or may not include its end. {advice}")
        return True

    def _check_width(self, width: int) -> None:
        """Refuse a wrong number of columns. Proposition columns may vary in number."""
        usual = len(self.table.titles)
        if is_universal(self.table):
            fits = width >= len(UNIVERSAL)
        else:
            fits = width > int(self.predicate.key) if self.predicate else width == usual
        if not fits:
            raise BadRow(f"it has {count(width, 'column')}, and other lines have {usual}")

    def _sentence(self, record: Record) -> Sentence:
        is_raw = self.raw and not (self.words and self.words.get(record) is not None)
        column: Column | None = self.raw if is_raw else self.words
        assert column
        cell = column.cell(record)
        if is_raw and not isinstance(cell, list | tuple):
            text = self._clean("" if cell is None else cell)
            if self.labelled and len(text) > LONGEST:
                raise BadRow(f"its text is over the limit of {LONGEST:,} characters; cut it up")
            offsets = [[*found.span()] for found in self._word.finditer(text)]
            return Sentence(tuple(text[a:b] for a, b in offsets), {}, {}, raw=Raw(text, offsets))
        words: list[str] = []
        for word in _items(cell, "its words"):
            if not isinstance(word, str | int | float) or word != word:
                raise _bad_word(record, len(words), f"{word!r:.40} is not a word")
            try:
                words.append(self._clean(word))
            except BadRow as error:
                raise _bad_word(
                    record, len(words), str(error).replace("its text", "a word")
                ) from None
        if self.labelled and not any(words):
            raise BadRow("it has no words")
        if sum(map(len, words)) + len(words) > LONGEST:
            raise BadRow(
                f"the sentence is over the limit of {LONGEST:,} characters; in CoNLL columns, a "
                "blank line must follow each sentence"
            )
        return Sentence(tuple(words), {}, {})

    def _clean(self, cell: Any) -> str:
        """Lone surrogates are replaced one for one, so that offsets hold."""
        return SURROGATE.sub("\ufffd", self.written(cell))

    def _propositions(self, record: Record, sentence: Sentence, marks: int) -> list[Sentence]:
        cells = record.values.get(marks, ())
        predicates = [at for at, cell in enumerate(cells) if cell not in _NO_PREDICATE]
        if not self.labelled:
            return [sentence._replace(predicate=at) for at in predicates]
        roles = [cells for key, cells in record.values.items() if key > marks]
        filler = not predicates and all(set(cells) <= {"_", "*"} for cells in roles)
        if len(roles) != len(predicates) and not filler:
            raise BadRow(
                f"column {marks} marks {count(len(predicates), 'predicate')}, and is followed by "
                f"{count(len(roles), 'column')} of roles (see --predicate-column)"
            )
        cells, readers = ({ROLES: _as_bio(record, each)} for each in roles), {ROLES: self._role}
        return [
            sentence._replace(predicate=at, tags=_parsed(record, sentence, tags, readers))
            for at, tags in zip(predicates, cells, strict=False)
        ]


def _whole(parser: LabelParser) -> _CellReader:
    return lambda cell: parser.names(cell, split=False)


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


def _parsed(
    record: Record, sentence: Sentence, cells: Mapping[str, Any], readers: Mapping[str, _CellReader]
) -> dict[str, list[str]]:
    """For each named cell, the value that it has for each word."""
    found: dict[str, list[str]] = {name: [] for name in cells}
    for name, values in found.items():
        if len(items := _items(cells[name], f"its {name!r}")) != len(sentence.words):
            raise BadRow(
                f"it has {count(len(sentence.words), 'word')}, but {len(items):,} in {name!r}; "
                "each word needs exactly one"
            )
        try:
            for tag in map(readers[name], items):
                if not tag:
                    raise BadRow("a word has an empty cell; write O, or _, where it has no tag")
                values += tag
        except BadRow as error:
            raise _bad_word(record, len(values), str(error)) from None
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
