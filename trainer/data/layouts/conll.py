"""One word a line: CoNLL columns, CoNLL-U, and tables with a column that marks the sentences."""

from __future__ import annotations

import csv
import dataclasses
import itertools
import re
import statistics
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from trainer.data import names
from trainer.data.readers import delimited
from trainer.data.readers.text import TextFile
from trainer.data.settings import ReadSettings
from trainer.data.table import SAMPLE, Column, Record, Table, peek

WORDS = ("tokens", "words", "token", "word", "form", "tokenizedtext")
TAGS = (
    ("tags", "tag"),
    ("nertags", "nertag", "ner", "labels", "label", "bio", "iob", "entity"),
    ("upos", "postags", "pos"),
)
UNIVERSAL = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
_SENTENCE = ("sentence#", "sentenceid", "sentenceidx", "sentenceno", "sentid", "sentence", "sent")
_DOCUMENT = "-DOCSTART-"
_LONG_SENTENCE = 200  # words
_NO_WORD = re.compile(r"\d+[-.]\d+")  # CoNLL-U's ranges and empty nodes
_COMMENT = re.compile(r"#(\s+\S|begin document|end document)[^\t]*|# id .*")
_FACT = re.compile(r"#\s*([\w. ]+?)\s*=\s(.*)")
_PLACES = {"\t": "tabs", " ": "spaces", ",": "commas", ";": "semicolons"}
_WORD_NAMES = frozenset((*WORDS, *names.TEXT[0]))
_TAG_NAMES = frozenset(itertools.chain(*TAGS))

_Line = tuple[int, list[str]]


@dataclass(frozen=True)
class _Dialect:
    delimiter: str
    quotes: bool = False
    width: int = 0  # of most lines
    numbered: bool = False  # whether the first column counts the words

    def cells(self, line: str) -> list[str]:
        """The cells of a line. A line between sentences has none."""
        if self.delimiter == " " and not self.quotes:
            cells = re.split("[ \t]+", line.strip(" \t"))
            if line.startswith(" ") and cells[0] and len(cells) == self.width - 1:
                return [" ", *cells]  # The word is a space, as in text tagged by character.
        elif self.quotes:
            plain = line.replace("\r", " ")
            cells = next(csv.reader([plain], delimiter=self.delimiter, skipinitialspace=True), [])
        else:
            cells = line.split(self.delimiter)
        while cells and not cells[-1].strip():
            cells.pop()
        return [cell.strip(" ") for cell in cells]

    def is_comment(self, line: str) -> bool:
        """Whether a line is a comment, and not the word `#` with its other columns."""
        if self.numbered:
            return line.startswith("#")
        if not _COMMENT.fullmatch(line.rstrip()):
            return False
        named = line.startswith("# id ") or _FACT.match(line)
        return bool(named) or len(self.cells(line)) != self.width


def read(text: TextFile, read: ReadSettings, labelled: bool) -> Table | None:
    """A table whose records are sentences, or None if the file is not in CoNLL columns."""
    if read.delimiter is not None and not delimited.given(read.delimiter):
        return None
    start = [line for _, line in itertools.islice(text.lines(), SAMPLE)]
    dialect, rows = _dialect(start, read)
    filled = [cells for cells in rows if cells]
    if read.header is not False and _has_sentence_column(rows):
        return delimited.read(text, dataclasses.replace(read, header=True), labelled)
    if not filled or not (_fits(rows, dialect, labelled) if read.conll is None else read.conll):
        return None
    header = _is_header(filled[0]) if read.header is None else read.header
    grouped = not _is_one_document(text, start)
    sample, records = peek(_sentences(text.lines(), dialect, header, grouped))
    widths = Counter(len(record.values) for record in sample for _ in record.lines)
    width = max(widths, key=widths.__getitem__, default=0)
    form, titles = "CoNLL columns", [*filled[0]] if header else _declared(start)
    if not titles and dialect.numbered and width >= len(UNIVERSAL):
        form, titles = "CoNLL-U", list(UNIVERSAL)
        width = max(widths)  # With propositions, it differs between sentences.
    elif not titles and dialect.numbered:
        titles = list(UNIVERSAL[:2])
    if width > 1 and dialect.delimiter != "\t":
        form += f" split at {_PLACES.get(dialect.delimiter, repr(dialect.delimiter))}"
    form += " with a header" * header
    titles += [""] * width
    table = Table(form, dict(enumerate(titles[:width])), sample, records, by_word=True)
    if len(sample) == 1 and len(sample[0].lines) > _LONG_SENTENCE:
        table.warn("all its words are read as one sentence. Put a blank line after each sentence.")
    return table


def sentences_of_rows(table: Table) -> Table:
    """A record for each sentence, if each row is a word. Other tables stay as they are."""
    columns, titles = table.columns, list(table.titles.values())
    if table.by_word or (place := _sentence_column(titles)) is None:
        return table
    marks, cells = columns[place], next(each for each in columns if each.name in WORDS).sample
    if sum(isinstance(cell, list) or " " in str(cell).strip() for cell in cells) * 2 >= len(cells):
        return table
    if not marks.filled:
        table.warn(f"{marks} is empty, so all its words are read as one sentence.")
    form = f"{table.form} with one word a row, in sentences by {marks}"
    grouped = Table(form, dict(enumerate(titles)), *peek(_grouped(table, marks)), table.unit)
    grouped.classes = {at: table.classes.get(each.key, ()) for at, each in enumerate(columns)}
    return dataclasses.replace(grouped, by_word=True, warnings=table.warnings)


def is_universal(table: Table) -> bool:
    return tuple(table.titles.values())[: len(UNIVERSAL)] == UNIVERSAL


def _sentence_column(titles: Sequence[str]) -> int | None:
    """Its place among the titles, if they also name a column of words."""
    found = list(map(names.plain, titles))
    places = (found.index(name) for name in _SENTENCE if name in found)
    return next(places, None) if set(WORDS) & set(found) else None


def _grouped(table: Table, marks: Column) -> Iterator[Record]:
    """A sentence ends where its mark changes. A blank one repeats the one above."""
    current = None

    def trimmed(column: Column, row: Record) -> object:
        return cell.strip() or cell if isinstance(cell := column.get(row), str) else cell

    def sentence(row: Record) -> object:
        nonlocal current
        if not row.problem and not names.is_blank(mark := trimmed(marks, row)):
            current = mark
        return current

    for rows in (list(rows) for _, rows in itertools.groupby(table.records, sentence)):
        if bad := [row for row in rows if row.problem]:
            yield bad[0]
        else:
            cells = ([trimmed(column, row) for row in rows] for column in table.columns)
            yield Record(rows[0].line, dict(enumerate(cells)), lines=tuple(r.line for r in rows))


def _has_sentence_column(rows: list[list[str]]) -> bool:
    """Whether a column says where sentences start, and blank lines do not say the same."""
    top = next((at for at, cells in enumerate(rows[:20]) if _is_header(cells)), None)
    column = None if top is None else _sentence_column(rows[top])
    if top is None or column is None:
        return False
    blocks = (list(block) for filled, block in itertools.groupby(rows[top + 1 :], bool) if filled)
    named = [{"".join(cells[column : column + 1]) for cells in block} - {""} for block in blocks]
    agree = all(len(each) == 1 for each in named) and all(
        a != b for a, b in itertools.pairwise(named)
    )
    return len(named) < 2 or not agree


def _is_one_document(text: TextFile, start: list[str]) -> bool:
    """Whether the only -DOCSTART- is the first line. Label Studio writes that above any rows."""
    later = itertools.islice(text.lines(), 1, None)
    return start[0].startswith(_DOCUMENT) and not any(t.startswith(_DOCUMENT) for _, t in later)


def _dialect(start: list[str], read: ReadSettings) -> tuple[_Dialect, list[list[str]]]:
    """The file's dialect, and the cells of its first lines without the comments."""
    lines = [line for line in start if not _COMMENT.fullmatch(line.rstrip())]
    filled = [line.strip() for line in lines if line.strip()]
    marks = (("\t", 0.5), (",", 0.8), (";", 0.8), (" ", 0.5))
    usual = (m for m, share in marks if sum(m in line for line in filled) >= share * len(filled))
    delimiter = delimited.given(read.delimiter) if read.delimiter else next(usual, "\t")
    quotes = read.quotes
    if quotes is None:
        words = {line.partition(delimiter)[0] for line in filled}
        by_a_writer = '""""' in words or all(re.fullmatch('".+"', word) for word in words)
        quotes = delimiter in ",;" or (by_a_writer and '"' not in words)
    rows = list(map(_Dialect(delimiter, quotes).cells, lines))
    widths = [len(cells) for cells in rows if cells] or [0]
    counting = sum(_is_number(cells[0]) for cells in rows if len(cells) > 1)
    steps = {a[0] + b[0] for a, b in itertools.pairwise(rows) if a and b}
    numbered = counting > 0.8 * len(widths) and (max(widths) >= len(UNIVERSAL) or "12" in steps)
    return _Dialect(delimiter, quotes, statistics.mode(widths), numbered), rows


def _is_number(cell: str) -> bool:
    return cell.isdecimal() or bool(_NO_WORD.fullmatch(cell))


def _fits(rows: list[list[str]], dialect: _Dialect, labelled: bool) -> bool:
    """Whether the rows look like one word a line, and not like one sentence a line."""
    if dialect.numbered and dialect.width >= len(UNIVERSAL):
        return True
    filled = [cells for cells in rows if cells]
    titles = map(names.plain, filled[0] if _is_header(filled[0]) else ())
    at = next((at for at, title in enumerate(titles) if title in _WORD_NAMES), 0)
    words = (max(map(names.words, cells[:2] + cells[at : at + 1])) for cells in filled)
    if sum(most <= 2 for most in words) <= len(filled) / 2:
        return False
    if labelled:
        return True
    even = [len(a) == len(b) for a, b in itertools.pairwise(rows) if a and b]
    of_texts = all(names.plain(cell) in names.KNOWN for cell in filled[0])  # a table's header
    tabbed = dialect.delimiter == "\t" and dialect.width > 1 and not of_texts
    return sum(even) > 0.9 * len(even) and (tabbed or not all(rows))


def _is_header(cells: list[str]) -> bool:
    """Whether the cells name both words and tags. One such name may just be a word."""
    found = set(map(names.plain, cells))
    return bool(found & _WORD_NAMES and found & _TAG_NAMES)


def _declared(start: list[str]) -> list[str]:
    """The names that CoNLL-U Plus gives in its first line."""
    fact = _FACT.match(start[0])
    return fact[2].lower().split() if fact and fact[1] == "global.columns" else []


def _sentences(
    lines: Iterable[tuple[int, str]], dialect: _Dialect, header: bool, grouped: bool
) -> Iterator[Record]:
    words: list[_Line] = []
    document = name = None
    for number, line in itertools.chain(lines, [(0, "")]):
        if not words and dialect.is_comment(line):
            if line.lstrip("# ").startswith(("newdoc", "begin document")):
                document = number
            elif (fact := _FACT.match(line)) and fact[1] == "sent_id":
                name = fact[2].strip()
            continue
        cells = dialect.cells(line)
        if cells and header:
            header = False
        elif cells and not cells[0].startswith(_DOCUMENT):
            if not (dialect.numbered and _NO_WORD.fullmatch(cells[0])):
                words.append((number, cells))
        else:
            if words:
                yield _record(words, dialect)._replace(document=document, id=name)
                words, name = [], None
            document = number if cells and grouped else document


def _record(words: list[_Line], dialect: _Dialect) -> Record:
    lines, rows = zip(*words, strict=True)
    if not dialect.numbered and _is_header(rows[0]):
        return Record(lines[0], None, "it is a header, which belongs on the first line alone")
    widths = [len(cells) for cells in rows]
    width = dialect.width if dialect.width in widths else statistics.mode(widths)
    first = 0 if rows[0][0] == "0" else 1
    for count, (line, cells) in enumerate(words, first):
        if len(cells) != width:
            found = f"{len(cells)} column{'s' * (len(cells) > 1)}"
            return Record(line, None, f"it has {found}, and other lines have {width}")
        if dialect.numbered and cells[0] != str(count):
            problem = f"it is word {count} of its sentence, but has the number {cells[0]!r:.20}"
            return Record(line, None, f"{problem}; a blank line must follow each sentence")
    return Record(lines[0], dict(enumerate(map(list, zip(*rows, strict=True)))), lines=lines)
