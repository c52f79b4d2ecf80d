"""Rows of a question, its context and its answers, from the records of one file."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from trainer.console import count
from trainer.data import columns, labels
from trainer.data.labels import BadRow, Unlabelled
from trainer.data.readers.records import Key, Record, Table, cell_of
from trainer.data.remembered import Input
from trainer.data.settings import ReadSettings
from trainer.data.text_rows import TextRowMaker, optional
from trainer.tasks.qa import answers
from trainer.tasks.qa.context import Context

# The usual names of columns, as `names.plain` spells them. An earlier tuple wins.
_CONTEXT = (
    ("context", "textpair"),
    ("passage", "paragraph", "document", "story", "上下文", "段落", "文章"),
    ("text", "content", "文本", "内容"),
)
_QUESTION = (("question",), ("query", "问题"), ("text",))
_ANSWERS = (("answers", "answers.text"), ("answer", "answertext", "答案"), ("label", "labels"))
_STARTS = ("answer_start", "answerstart", "answers.answerstart", "start")
_IMPOSSIBLE = ("is_impossible", "isimpossible")

_ABSENT, _BLANK = "absent", "blank"
_WARNINGS = {
    answers.MOVED: "repaired the offset of {}, by finding its text in the context",
    answers.GUESSED: "{} with no offset had several matches in the context, and got the first",
    _ABSENT: "{} had no match in the context, so can be scored against but not trained on",
    _BLANK: "{} left blank, which means that the context has no answer",
}
_PLACES_SHOWN = 3


class Question(NamedTuple):
    """A row's `extra`. Its `text` is the question, and its `pair` the cleaned context."""

    context: str  # as the user wrote it
    answers: tuple[str, ...] = ()  # all that count as right; none if the context has no answer
    span: tuple[int, int] | None = None  # of the one to train on, in the cleaned context


@dataclass
class QuestionRowMaker(TextRowMaker):
    starts: Key | None  # the column of the answers' offsets, if they have their own
    impossible: Key | None  # SQuAD 2.0's mark of a question with no answer
    to_train_on: bool
    _noted: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    def describe(self) -> str:
        chosen, table = self.columns, self.table
        roles = {"question": chosen.text, "context": chosen.pair, "answers": chosen.label}
        roles |= {"offsets": self.starts, "group": chosen.group, "id": chosen.id}
        read = ((role, key) for role, key in roles.items() if key in table.columns)
        return ", ".join(f"{role} from {columns.title_of(table, key)}" for role, key in read)

    def targets(self, record: Record) -> tuple[tuple[str, ...], Question]:
        context = Context(self.as_written(record.values[self.columns.pair]))
        if self.columns.label is None:
            return (), Question(context.original)
        if record.unlabelled:
            raise Unlabelled(record.unlabelled)
        try:
            return (), self._answered(record, context)
        except BadRow as error:
            name = optional(record.values, self.columns.id)
            raise BadRow(f"{error}" + ("" if name is None else f" (id {name!s:.40})")) from None

    def finish(self) -> None:
        for kind, places in self._noted.items():
            what = _WARNINGS[kind].format(count(len(places), "answer"))
            where = labels.listed(dict.fromkeys(places), _PLACES_SHOWN)
            self.table.file_findings.warn(f"{what}: {where}.")

    def _answered(self, record: Record, context: Context) -> Question:
        if answers.is_missing(record.values[self.columns.text]) or not context.cleaned:
            raise BadRow(f"its {'question' if context.cleaned else 'context'} is empty")
        given = self._answers(record, context)
        found = [answers.locate(answer, context) for answer in given]
        first = next(filter(None, found), None)
        if given and not first and self.to_train_on:
            raise BadRow(f"its answer {given[0].text!r:.60} is not in its context")
        for kind in (place.doubt if place else _ABSENT for place in found):
            self._note(kind, record)
        texts = tuple(dict.fromkeys(answer.text for answer in given))
        return Question(context.original, texts, first and (first.start, first.end))

    def _answers(self, record: Record, context: Context) -> list[answers.Answer]:
        mark = self._cell(record, self.impossible)
        impossible = None if answers.is_missing(mark) else labels.is_on("is_impossible", mark)
        key = self.columns.label
        cell = self._cell(record, key) if impossible else record.values[key]
        given = answers.parse(cell, self._cell(record, self.starts), context.original)
        if impossible is not None and impossible == bool(given):
            has = "an answer" if given else "no answer"
            raise BadRow(f"it has {has}, yet its is_impossible is {str(impossible).lower()}")
        if impossible is None and answers.is_missing(cell):
            self._note(_BLANK, record)
        return given

    def _cell(self, record: Record, key: Key | None) -> Any:
        return None if key is None else cell_of(record.values, key)

    def _note(self, kind: str | None, record: Record) -> None:
        if kind:
            item = f" item {record.item}" if record.item else ""
            self._noted[kind].append(f"{self.table.unit} {record.line}{item}")


def row_maker(
    file: int,
    name: str,
    table: Table,
    read: ReadSettings,
    keep_empty: bool,
    labelled: bool,
    trained: Input | None,
) -> QuestionRowMaker:
    """Choose the columns of one file: by flag, or else by their usual names."""
    free = columns.Unassigned(name, table)
    for flag, column in dataclasses.replace(read, group_column=None, id_column=None).columns:
        free.flagged(flag, column)

    def named(tiers: Sequence[Sequence[str]], role: str, flag: str) -> str:
        if (key := free.named(tiers, role, flag)) is None:
            raise free.unclear(f"has no column named {tiers[0][0]!r}", flag)
        return columns.as_flag(table, key)

    if len(read.label_column) > 1:
        raise free.unclear("can have its answers in only one column", "one --label-column")
    context = read.pair_column or named(_CONTEXT, "the context", "--pair-column")
    question = read.text_column or named(_QUESTION, "the question", "--text-column")
    label = read.label_column
    if labelled and not label:
        label = (named(_ANSWERS, "the answers", "--label-column"),)
    read = dataclasses.replace(read, text_column=question, pair_column=context, label_column=label)
    chosen = columns.choose(name, table, read, None, (), trained)
    starts, impossible = (free.optional("", None, usual) for usual in (_STARTS, _IMPOSSIBLE))
    return QuestionRowMaker(file, table, chosen, keep_empty, starts, impossible, trained is None)
