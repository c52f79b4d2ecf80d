"""Rows of a query, a passage that answers it and hard negatives, from the records of one file."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from trainer.data import columns, hashes, labels, names, printed
from trainer.data.columns import Unassigned, as_flag, title_of
from trainer.data.labels import BadRow, Unlabelled
from trainer.data.readers.records import Key, Record, Table, cell_of
from trainer.data.remembered import Input
from trainer.data.rows import Row
from trainer.data.settings import ReadSettings
from trainer.data.text_rows import TextRowMaker, group_of, optional
from trainer.errors import UsageError
from trainer.text.cleaning import clean

# In the spelling of `names.plain`. An earlier tuple wins, and a tie within one is ambiguous.
_QUERIES = (("query",), ("anchor", "question", "queries", "问题"))
PASSAGES = (
    ("passage",),
    ("positive", "pos", "positives", "passages", "positivepassages"),
    ("document", "doc", "context", "paragraph"),
    ("answer", "sentence", "答案"),
    ("textpair",),
    ("text", "content", "contents", "body"),
)
_NEGATIVES = re.compile(r"(hard)?(neg|negative|negatives|negativepassages?)\d*")
_LIST = re.compile(r"""\[\s*[]'"{]""")  # how a printed list of passages begins
GRADES = ("label", "labels", "goldlabel", "relevance", "relevant", "isduplicate", *names.NUMBERS)


def with_text_columns(name: str, table: Table, read: ReadSettings) -> ReadSettings:
    """`read`, with the query's column as its text and the passage's as its pair."""
    if table.plain:
        raise UsageError(
            f"{name} has one column, and --task retrieval reads a query and a passage from each "
            "row. If it has both, name what stands between them with --delimiter. For the vectors "
            "of single texts, use `trainer embed`."
        )
    unassigned, query, passage = Unassigned(name, table), None, None
    if read.text_column:
        query = unassigned.flagged("--text-column", read.text_column)
    if read.pair_column:
        passage = unassigned.flagged("--pair-column", read.pair_column)
    if query is None and passage is None:
        query, passage = unassigned.usual_pair((*names.PAIRS, *names.SEARCH_PAIRS))
    if query is None and passage is None and _are_all_texts(table):
        query, passage, *_ = table.columns
    if query is None:
        query = unassigned.named((*_QUERIES, ("text",)), "the queries", "--text-column")
    if passage is None:
        passage = unassigned.named(PASSAGES, "the passages", "--pair-column")
    if query is None:
        raise unassigned.unclear("has no column called query", "--text-column")
    if passage is None:
        raise unassigned.unclear("has no column called passage", "--pair-column")
    flags = as_flag(table, query), as_flag(table, passage)
    return dataclasses.replace(read, text_column=flags[0], pair_column=flags[1])


def _are_all_texts(table: Table) -> bool:
    """Whether a table without a header has two or three columns, and no id or number in them."""
    if any(table.columns.values()) or len(table.columns) not in (2, 3):
        return False
    words = (sum(map(names.words, table.sampled(key))) for key in table.columns)
    return min(words) > 1.5 * len(table.sample)


@dataclass
class SearchRowMaker(TextRowMaker):
    """A row for each passage of a record. Its `extra` is a tuple of the hard negatives."""

    negatives: Sequence[Key]

    def describe(self) -> str:
        roles: dict[str, list[Any]] = {"query": [self.columns.text], "passage": [self.columns.pair]}
        roles |= {"negatives": [*self.negatives], "group": [self.columns.group]}
        titles = {
            role: labels.listed(title_of(self.table, k) for k in keys if k in self.table.columns)
            for role, keys in roles.items()
        }
        return ", ".join(f"{role} from {title}" for role, title in titles.items() if title)

    def make(self, record: Record) -> list[Row]:
        if record.unlabelled or record.rejected:
            raise Unlabelled(record.unlabelled or "rejected")
        values, chosen = record.values, self.columns
        assert chosen.pair is not None
        query = self._text(cell_of(values, chosen.text))
        passages = self._passages(cell_of(values, chosen.pair))
        if not (query.strip() and passages):
            raise BadRow(f"it has no {'passage' if query.strip() else 'query'}")
        negatives = tuple(x for key in self.negatives for x in self._passages(cell_of(values, key)))
        # The rows of one query are scored together, so an interval must resample them together.
        group = group_of(self.file, record, chosen.group) or f"of {hashes.fold(query)}"
        rest = (), negatives, group, self.file, record.line, record.item
        return [Row(query, each, optional(values, chosen.id), *rest) for each in passages]

    def _passages(self, cell: Any) -> list[str]:
        """Those of a cell that holds one, or a list."""
        if isinstance(cell, str) and _LIST.match(text := cell.strip()):
            if (parsed := printed.parse(text)) is not None:
                cell = parsed
            elif text.endswith(("']", '"]', "}]")):
                raise BadRow("its list of passages cannot be read. Save it as JSON")
        texts = map(self._text, cell if isinstance(cell, list | tuple) else [cell])
        return [text for text in texts if text.strip()]

    def _text(self, cell: Any) -> str:
        return "" if cell is None or cell != cell else clean(self.as_written(cell))


def search_row_maker(
    file: int,
    name: str,
    table: Table,
    read: ReadSettings,
    flagged: Sequence[str],
    trained: Input | None,
    all_answer: bool,
) -> SearchRowMaker:
    """`flagged` are columns of negatives. With `all_answer`, every pair is said to be right."""
    if read.label_column:
        raise UsageError(
            "--label-column is for pairs with a similarity. Add --graded, or remove it."
        )
    chosen = columns.choose(name, table, read, None, (), trained)
    unassigned, taken = Unassigned(name, table), (chosen.text, chosen.pair)
    others = {key: names.plain(title) for key, title in table.columns.items() if key not in taken}
    if trained:  # Dev need not have the negatives that train has.
        flagged = [
            c for c in (*flagged, *trained.other_columns.values()) if trained.is_in(c, table)
        ]
    negatives = [unassigned.flagged("--negative-column", word, share=True) for word in flagged]
    if set(negatives) & set(taken):
        raise UsageError("--negative-column names the column of the queries or of their passages")
    negatives = negatives or [key for key in others if _NEGATIVES.fullmatch(others[key])]
    if not negatives and _are_all_texts(table):
        negatives = list(others)
    remembered = {f"negatives {n}": as_flag(table, key) for n, key in enumerate(negatives)}
    table.file_findings.input["other_columns"] = remembered
    if unread := [title_of(table, key) for key in chosen.unused if key not in negatives]:
        table.file_findings.warn(
            f"the text in {labels.listed(unread)} is not read. If it is hard negatives, add "
            "--negative-column."
        )
    for key in () if all_answer else others.keys() - {*negatives, chosen.id, chosen.group}:
        _refuse_grades(name, table, key)
    if not negatives and isinstance(table.sample[0].values, dict):
        negatives = ["negatives"]  # Records with keys may have them only after the sample.
    return SearchRowMaker(file, table, chosen, False, list(dict.fromkeys(negatives)))


def _refuse_grades(name: str, table: Table, key: Key) -> None:
    """Pairs that are labelled as wrong must not be learned as right."""
    title = table.columns[key]
    grades = names.plain(title) in GRADES if title else _are_grades(table.sampled(key))
    if grades and _varies(table, key):
        raise UsageError(
            f"{name} has {title_of(table, key)}, which may say that some passages do not answer "
            "their queries. To learn from those numbers, train with --graded. If every passage "
            "answers its query, train with --no-graded, or remove the column."
        )


def _are_grades(cells: Sequence[Any]) -> bool:
    """Numbers that repeat or have decimals, as ids do not."""
    texts = list(map(str, cells))
    unlike_ids = len(set(texts)) < 0.9 * len(texts) or "." in "".join(texts)
    return unlike_ids and all(map(names.is_numeric, texts))


def _varies(table: Table, key: Key) -> bool:
    """Judged by the whole column: a file may have all its right pairs before the wrong ones."""
    first = str(table.sampled(key)[0])
    return any(str(cell) != first for cell in table.cells(key))
