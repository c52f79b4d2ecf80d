"""Retrieval's records, or pairs with a 0 or 1, as a row for each query and passage."""

from __future__ import annotations

from trainer.data import names
from trainer.data.columns import is_binary
from trainer.data.reader import Row
from trainer.data.table import BadRow, Column, Record
from trainer.tasks.retrieval.rows import NEGATIVES, PASSAGE, QUERY, RELEVANCE, SearchReader


class JudgementReader(SearchReader):
    """A row's `extra` is whether its passage answers."""

    FOR_GRADES = "To learn other numbers for pairs, use --task regress."

    def name_texts(self) -> None:
        """A table without a header may be a query, a passage and a mark."""
        *texts, last = self.table.columns
        is_marked = len(texts) == 2 and not last.title and is_binary(last.filled)
        if is_marked and not (self.columns.find(QUERY) or self.columns.find(PASSAGE)):
            self.columns.take(QUERY, texts[0])
            self.columns.take(PASSAGE, texts[1])
        super().name_texts()

    def doubt(self, column: Column) -> None:
        if self.columns[NEGATIVES] and not is_binary(column.filled):
            return  # The columns say which passages answer, and this is some search's score.
        self.columns.take(RELEVANCE, column)

    def rows(self, record: Record) -> list[Row]:
        query, right, wrong = self.judged(record)
        if any(names.is_blank(column.cell(record)) for column in self.columns[RELEVANCE]):
            raise BadRow("its label is blank, which is neither 0 nor 1")
        marked = dict.fromkeys(wrong, False) | dict.fromkeys(right, True)
        return [self.pair_row(record, query, text, marked[text]) for text in (*right, *wrong)]
