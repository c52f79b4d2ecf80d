"""Rows of a query, a passage that answers it and hard negatives; and the rows of a corpus."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from trainer.data import hashes, labels, names, printed
from trainer.data.columns import PAIR, OpenFile, Role, is_binary
from trainer.data.layouts.beir import titled
from trainer.data.reader import Reader, Row
from trainer.data.settings import ReadSettings
from trainer.data.table import BadRow, Column, Record, Unlabelled
from trainer.errors import UsageError
from trainer.tasks.rows import NumberReader
from trainer.text.cleaning import clean

QUERY = Role(
    "query", "--text-column", (("query",), ("anchor", "question", "queries", "问题"), ("text",))
)
PASSAGE = Role(
    "passage",
    "--pair-column",
    (
        ("passage",),
        ("positive", "pos", "positives", "passages", "positivepassages", "positivectxs"),
        ("document", "doc", "context", "paragraph"),
        ("answer", "sentence", "答案"),
        ("textpair",),
        ("text", "content", "contents", "body"),
    ),
)
NEGATIVES = Role("negatives", "--negative-column")
RELEVANCE = Role("relevance", "--label-column")
GRADES = ("label", "labels", "goldlabel", "relevance", "relevant", "isduplicate", *names.NUMBERS)
_NEGATIVES = re.compile(r"(hard)?(neg|negative|negatives|negativepassages?|negativectxs)\d*")
_LIST = re.compile(r"""\[\s*[]'"{]|\{\s*['"]""")  # how a printed list or object begins
_GRADE = re.compile(r"-1|[0-5]|-?\d*\.\d+|(ir|no[nt].?)?relevant|positive|negative")
# The keys of a passage that is an object
_TEXT_KEYS = ("text", "passage", "passage_text", "paragraph_text", "content", "contents", "body")
_MARK_KEYS = ("is_selected", "is_supporting", "label", "relevance", "relevant")


class PairReader(Reader):
    """A row's `text` is its query, and its `pair` the passage."""

    roles: tuple[Role, ...] = (QUERY, PASSAGE)

    def __init__(self, file: OpenFile, *more: Any) -> None:
        if file.table.plain:
            raise UsageError(
                f"{file.name} has one column, and each row needs a query and a passage. "
                "If it has both, name what stands between them with --delimiter. "
                "For the vectors of single texts, use `trainer embed`."
            )
        super().__init__(file, *more)
        file.input["paired"] = None  # No sequence has two texts.

    def name_texts(self) -> None:
        columns = self.columns
        columns.find_pair(QUERY, PASSAGE, (*names.PAIRS, *names.LOOSE_PAIRS))
        if self.are_all_texts and not (columns[QUERY] or columns[PASSAGE]):
            for role, column in zip((QUERY, PASSAGE), columns.free, strict=False):
                columns.take(role, column)
        for role in (QUERY, PASSAGE):
            columns.need(role, f"has no column called {role.name}")

    def advice_on_unread(self) -> str | None:
        return None

    @cached_property
    def are_all_texts(self) -> bool:
        """Whether a table without a header has two or three columns, and no id or number."""
        columns, rows = self.table.columns, len(self.table.sample)
        return len(columns) in (2, 3) and all(not c.title and c.words > 1.5 * rows for c in columns)


class GradedReader(PairReader, NumberReader):
    """A row's `extra` is the similarity of its pair."""


class SearchReader(PairReader):
    """A row for each passage of a record that answers. Its `extra` is the hard negatives."""

    FOR_GRADES = "For pairs with a similarity, add --graded."
    roles = (QUERY, PASSAGE, NEGATIVES, RELEVANCE)
    pair: Column

    def __init__(
        self,
        file: OpenFile,
        negatives: Sequence[str],
        all_answer: bool,
        corpus: Callable[[], Iterator[Row]] | None,
    ) -> None:
        """With `all_answer`, the user says that every pair is right."""
        if file.trained:  # Dev need not have the negatives that train has.
            negatives = [*filter(file.has, (*negatives, *file.trained.other_columns.values()))]
        self._all_answer, self._corpus = all_answer, corpus
        super().__init__(file, [(NEGATIVES.flag, word) for word in negatives])
        self._negatives = self.columns[NEGATIVES] or [Column(self.table, "negatives", "")]
        if not self.columns[NEGATIVES] and isinstance(self.table.sample[0].values, list):
            self._negatives = []  # Only records with keys may have them after the sample.
        ids = [member for member in self.pair.members if not names.is_blank(member)]
        self._by_id = bool(ids) and (
            all(type(id) is int for id in ids)
            or (self.text.words > 2 * len(self.text.sample) and all(map(_is_id, ids)))
        )
        if self._by_id and not corpus:
            raise UsageError(
                f"{file.name} has ids such as {ids[0]!r} in {self.pair}, and not passages. Give "
                "the file that has their ids and texts as --corpus."
            )

    def choose_targets(self) -> Sequence[Column]:
        columns = self.columns
        if not columns[NEGATIVES]:
            usual = (c for c in columns.free if self.are_all_texts or _NEGATIVES.fullmatch(c.name))
            columns.take(NEGATIVES, *usual)
        remembered = {f"negatives {n}": each.as_flag for n, each in enumerate(columns[NEGATIVES])}
        self.file.input["other_columns"] = remembered
        if not (columns[RELEVANCE] or self._all_answer):
            self._find_marks()
        if len(columns[RELEVANCE]) > 1:
            raise columns.ambiguous(RELEVANCE, columns[RELEVANCE])
        if not all(each.holds_lists or is_binary(each.filled) for each in columns[RELEVANCE]):
            raise UsageError(f"--label-column takes 0 or 1 for each passage. {self.FOR_GRADES}")
        return columns[RELEVANCE]

    def advice_on_unread(self) -> str:
        return "If it is hard negatives, add --negative-column."

    def rows(self, record: Record) -> list[Row]:
        query, right, wrong = self.judged(record)
        if not right:
            raise Unlabelled("no passage is marked as relevant")
        return [self.pair_row(record, query, passage, wrong) for passage in right]

    def pair_row(self, record: Record, query: str, passage: str, extra: Any) -> Row:
        """The rows of a query are scored together, so an interval must resample them together."""
        return self.row(record, query, passage, (), extra, f"of {hashes.fold(query)}")

    def judged(self, record: Record) -> tuple[str, tuple[str, ...], tuple[str, ...]]:
        """The query, the passages that answer it, and those that do not."""
        if record.unlabelled or record.rejected:
            raise Unlabelled(record.unlabelled or "rejected")
        query, found = self._text(self.text.get(record)), self._passages(self.pair, record)
        for column in self.columns[RELEVANCE]:
            marks = printed.unpacked(column.cell(record))
            marks = marks if isinstance(marks, list) else [marks] * len(found)
            if len(marks) != len(found):
                raise BadRow(f"it has {len(found):,} passages, but {len(marks):,} in {column}")
            found = [(text, _answers(mark)) for (text, _), mark in zip(found, marks, strict=True)]
        if not (query and any(text for text, _ in found)):
            raise BadRow(f"it has no {'passage' if query else 'query'}")
        found += ((x, False) for each in self._negatives for x, _ in self._passages(each, record))
        right, wrong = (tuple(x for x, own in found if x and own is on) for on in (True, False))
        return query, right, wrong

    def _find_marks(self) -> None:
        """Pairs that are marked as wrong must not be learned as right."""
        for column in self.columns.free:
            both = zip(self.pair.values, column.values, strict=True)
            is_beside = names.mostly(
                [type(a) is type(b) is list and len(a) == len(b) for a, b in both]
            )
            whole = all(type(member) in (int, bool) for member in column.members)
            if is_beside and (is_binary(column.members) or (whole and column.name in GRADES)):
                self.columns.take(RELEVANCE, column)
            elif _may_grade(column):
                self.doubt(column)

    def doubt(self, column: Column) -> None:
        """Deal with a column that no flag names, and that may mark each pair as right or wrong."""
        if self.file.once("varies", column, lambda: _varies(self.file.whole(column))):
            only = f" To keep those that it marks, add --label-column {column.as_flag!r}."
            raise UsageError(
                f"{self.file.name} has {column}, "
                "which may say that some passages do not answer their queries."
                f"{only * is_binary(column.filled)} To learn from its numbers, train with "
                "--graded. If every passage answers its query, train with --no-graded."
            )

    def _passages(self, column: Column, record: Record) -> list[tuple[str, bool]]:
        """Those in a cell, and whether each answers as far as it says itself."""
        cell = column.get(record)
        if isinstance(cell, str) and (self._by_id or _LIST.match(cell.strip())):
            cell = printed.unpacked(cell)
            if isinstance(cell, str) and cell.strip().endswith(("']", '"]', "}]")):
                raise BadRow("its list of passages cannot be read. Save it as JSON")
        if isinstance(cell, dict) and isinstance(_first(cell, _TEXT_KEYS), list):  # as MS MARCO
            lists = {key: values for key, values in cell.items() if isinstance(values, list)}
            cell = [
                dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=False)
            ]
        return [self._passage(each) for each in (cell if isinstance(cell, list) else [cell])]

    def _passage(self, value: Any) -> tuple[str, bool]:
        if isinstance(value, dict) and (text := _first(value, _TEXT_KEYS)) is not None:
            mark = None if self._all_answer else _first(value, _MARK_KEYS)
            return self._text(titled(value.get("title"), text)), mark is None or _answers(mark)
        if self._by_id and not names.is_blank(value):
            texts = self.file.once("passages", self.text, self._texts_by_id)
            if (text := texts.get(str(value).strip())) is None:
                raise BadRow(f"no passage of --corpus has the id {value!r:.40}")
            return text, True
        return self._text(value), True

    def _text(self, cell: Any) -> str:
        return "" if names.is_blank(cell) else clean(self.written(cell))

    def _texts_by_id(self) -> dict[str, str]:
        """Only the passages that this file names are held in memory."""
        assert self._corpus
        cells = (
            printed.unpacked(c)
            for each in (self.pair, *self._negatives)
            for c in self.file.whole(each)
        )
        ids = {str(id).strip() for cell in cells for id in (cell if type(cell) is list else [cell])}
        return {str(row.id): row.text for row in self._corpus() if str(row.id) in ids}


@dataclass(frozen=True)
class CorpusSettings(ReadSettings):
    """How `--corpus` is read. Its `text_column` is `--corpus-column`."""

    @property
    def columns(self) -> list[tuple[str, str]]:
        return [("--corpus-column", column) for _, column in super().columns]

    def aside(self, flag: str) -> str:
        return (
            f" For --corpus, {flag} has no effect: give the column's name as --corpus-column, "
            "or save the passages as JSON Lines."
        )


class CorpusReader(Reader):
    """One passage a row."""

    _PASSAGE = replace(PASSAGE, flag="--corpus-column")
    _ID = Role("passage id", "", tuple(zip(("id", "docid", "pid", "passageid"))), incidental=True)
    _TITLE = Role("title", "", (("title",),))
    roles = (_PASSAGE, PAIR, _TITLE, _ID)

    def choose(self) -> None:
        columns, titles = self.columns, list(self.table.titles.values())
        if columns.find(PAIR):
            raise UsageError(f"{self.file.name} has pairs of texts, and --corpus takes one a row.")
        if len(titles) > 1 and any(titles):
            text = columns.need(self._PASSAGE, "has no column called passage or text")
            if text.name == "passage" and text.title in text.sample:  # A row became the header.
                problem = f"has {text} as a value, and not as a name"
                raise columns.unclear(problem, self._PASSAGE.flag)
        self.text, self.id = columns.wordiest(self._PASSAGE), columns.find(self._ID)
        if self.id is None and not any(titles):  # as in MS MARCO
            self.id = next((each for each in columns.free if all(map(_is_id, each.sample))), None)
        # BEIR and Tevatron search a passage after its title.
        if {"_id", "docid"} & {*titles} and self.file.read.text_column is None:
            columns.find(self._TITLE)
        self.unread = columns.unread_texts()

    def rows(self, record: Record) -> list[Row]:
        title = next((column.get(record) for column in self.columns[self._TITLE]), None)
        text = clean(self.written(titled(title, self.text.cell(record))))
        return [self.row(record, text, None, (), None)]


def _first(value: dict[str, Any], keys: Sequence[str]) -> Any:
    return next((value[key] for key in keys if value.get(key) is not None), None)


def _is_id(cell: Any) -> bool:
    return names.ID_LIKE.fullmatch(str(cell)) is not None


def _answers(mark: Any) -> bool:
    if mark is None:
        raise BadRow("a passage's mark of relevance is null")
    return mark > 0 if type(mark) is int else labels.is_on("relevance", mark)


def _may_grade(column: Column) -> bool:
    """By its name, or else by its cells: marks, a short scale or decimals, as ids are not."""
    cells = [str(cell).strip().lower() for cell in column.filled]
    if column.name in GRADES or column.name.endswith(("id", "idx", "index")) or not cells:
        return column.name in GRADES
    if not (len(set(cells)) < 0.9 * len(cells) or "." in "".join(cells)):
        return False
    is_grade = _GRADE.fullmatch if column.title else names.is_numeric
    return is_binary(cells) or all(map(is_grade, cells))


def _varies(cells: Iterable[Any]) -> bool:
    """Judged by the whole column: a file may have all its right pairs before the wrong ones."""
    texts = map(str, cells)
    first = next(texts)
    return any(text != first for text in texts)
