"""Rows of a question, its context and its answers, from the records of one file."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from trainer.console import count
from trainer.data import labels
from trainer.data.columns import OpenFile, Role
from trainer.data.names import is_blank
from trainer.data.reader import Reader, for_json
from trainer.data.table import BadRow, Column, Record, Unlabelled
from trainer.tasks.qa import answers
from trainer.tasks.qa.context import Context

QUESTION = Role("question", "--text-column", (("question",), ("query", "问题"), ("text",)))
CONTEXT = Role(
    "context",
    "--pair-column",
    (
        ("context", "textpair"),
        ("passage", "paragraph", "document", "story", "上下文", "段落", "文章"),
        ("text", "content", "文本", "内容"),
    ),
)
ANSWERS = Role(
    "answers",
    "--label-column",
    (("answers", "answers.text"), ("answer", "answertext", "答案"), ("label", "labels")),
)
_STARTS = Role(
    "offsets", "", (("answer_start",), ("answerstart",), ("answers.answerstart",), ("start",)), True
)
_DETECTED = Role("places", "", (("detected_answers",), ("detectedanswers",)), True)  # MRQA's
_IMPOSSIBLE = Role("no answer", "", (("is_impossible",), ("isimpossible",)), True)  # SQuAD 2.0's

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


class QuestionReader(Reader):
    roles = (QUESTION, CONTEXT, ANSWERS, _STARTS, _DETECTED, _IMPOSSIBLE)

    def __init__(self, file: OpenFile, labelled: bool) -> None:
        self._labelled = labelled
        self._noted: dict[str, list[str]] = defaultdict(list)
        super().__init__(file)

    def name_texts(self) -> None:
        if len(self.columns[ANSWERS]) > 1:
            raise self.columns.unclear(
                "can have its answers in only one column", "one --label-column"
            )
        for role in (CONTEXT, QUESTION, ANSWERS)[: 2 + self._labelled]:
            self.columns.need(role, f"has no column named {role.names[0][0]!r}")

    def choose_targets(self) -> Sequence[Column]:
        self._marks = [self.columns.find(role) for role in (_STARTS, _DETECTED, _IMPOSSIBLE)]
        return self.columns[ANSWERS]

    def advice_on_unread(self) -> None:
        return None

    def targets(self, record: Record) -> tuple[tuple[str, ...], Question]:
        context = Context(self.written(self.columns[CONTEXT][0].cell(record)))
        if not self._labelled:
            return (), Question(context.original)
        if record.unlabelled:
            raise Unlabelled(record.unlabelled)
        try:
            return (), self._answered(record, context)
        except BadRow as error:
            name = self.id and for_json(self.id.get(record))
            raise BadRow(f"{error}" + ("" if name is None else f" (id {name!s:.40})")) from None

    def finish(self) -> None:
        for kind, places in self._noted.items():
            what = _WARNINGS[kind].format(count(len(places), "answer"))
            self.table.warn(f"{what}: {labels.listed(dict.fromkeys(places), _PLACES_SHOWN)}.")

    def _answered(self, record: Record, context: Context) -> Question:
        if is_blank(self.text.cell(record)) or not context.cleaned:
            raise BadRow(f"its {'question' if context.cleaned else 'context'} is empty")
        given = self._answers(record, context)
        found = [answers.locate(answer, context) for answer in given]
        first = next(filter(None, found), None)
        if given and not first and self.file.trained is None:
            raise BadRow(f"its answer {given[0].text!r:.60} is not in its context")
        for kind in (place.doubt if place else _ABSENT for place in found):
            self._note(kind, record)
        texts = tuple(dict.fromkeys(answer.text for answer in given))
        return Question(context.original, texts, first and (first.start, first.end))

    def _answers(self, record: Record, context: Context) -> list[answers.Answer]:
        starts, detected, mark = (column and column.get(record) for column in self._marks)
        impossible = None if is_blank(mark) else labels.is_on("is_impossible", mark)
        (column,) = self.columns[ANSWERS]
        cell: Any = column.get(record) if impossible else column.cell(record)
        given = answers.parse(detected, None, context.original)
        placed = {answer.text for answer in given}
        given += (a for a in answers.parse(cell, starts, context.original) if a.text not in placed)
        if impossible is not None and impossible == bool(given):
            has = "an answer" if given else "no answer"
            raise BadRow(f"it has {has}, yet its is_impossible is {str(impossible).lower()}")
        if impossible is None and is_blank(cell):
            self._note(_BLANK, record)
        return given

    def _note(self, kind: str | None, record: Record) -> None:
        if kind:
            item = f" item {record.item}" if record.item else ""
            self._noted[kind].append(f"{self.table.where(record.line)}{item}")
