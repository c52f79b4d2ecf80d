"""Which task a command means if it names none: from its flags, its model and its training rows."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from trainer import storage
from trainer.data import corpus, labels, names, rows, sources
from trainer.data.columns import OpenFile
from trainer.data.layouts import conll, open_table
from trainer.data.schema import Schema
from trainer.data.settings import DataSettings, ReadSettings
from trainer.data.sources import Source
from trainer.data.table import Table
from trainer.errors import UsageError
from trainer.tasks import registry
from trainer.tasks.card import Card
from trainer.tasks.qa.rows import ANSWERS, CONTEXT, QUESTION
from trainer.tasks.rerank.schema import Judgements
from trainer.tasks.retrieval import rows as pairs
from trainer.tasks.schemas import LabelSet, Number
from trainer.tasks.tag import character_spans

_TRAINED = "the model was trained for it"
_ENOUGH_ROWS = 100_000
_MANY_VALUES = 20  # Fewer different whole numbers are not taken for measurements.
_CLASS_TITLE = re.compile("|".join(["label", *(name for name in names.CLASSES if len(name) > 1)]))
# Without the names that other tasks' columns have too.
_QA_TITLES = [{*itertools.chain(*role.names[:2])} for role in (QUESTION, CONTEXT, ANSWERS)]
_LABEL_TITLES = frozenset((*names.CLASSES, *pairs.GRADES))


class Guess(NamedTuple):
    why: str  # completes "since …"
    likely: tuple[str, ...]  # With more than one, the rows leave it open.
    possible: tuple[str, ...] = ()  # others that could learn from them
    graded: bool = False  # whether they are pairs of texts with a measurement


def infer(
    data: DataSettings, read: ReadSettings, allowed: Sequence[str], model: Card | None
) -> tuple[dict[str, Any], str]:
    """The settings and the reason. The other flags suit the `allowed` tasks."""
    own = model and model.task
    if own == "rerank" and not (own in allowed and _suits_reranker(data, read, allowed)):
        own = "regress"  # which has the same head
    allowed = [own] if own == "rerank" else registry.by_rows(allowed)
    own = own if own in allowed else None
    if len(allowed) == 1:
        return {"task": allowed[0]}, _TRAINED if own == "rerank" else "no other has these flags"
    assert data.train is not None
    first, is_pipe = sources.names(data.train)[0], _is_pipe(data.train)
    if own and (is_pipe or own not in registry.BUILT_IN):
        return {"task": own}, _TRAINED
    if is_pipe:
        raise UsageError(f"{first} is a pipe, which can be read only once. Name its --task.")
    file = sources.first(data.train, "train")
    guess = _by_layout(file, data, read, model is not None) or _by_labels(file, data, read)
    if own in (*guess.likely, *guess.possible):
        graded = {"graded": True} if guess.graded and own == "retrieval" else {}
        return {"task": own} | graded, _TRAINED
    found = [name for name in guess.likely if name in allowed]
    found = found or [name for name in guess.possible if name in allowed]
    if len(found) == 1 or (not found and guess.likely):  # The flag that does not suit is named.
        return {"task": (found or guess.likely)[0]}, guess.why
    flags = " or ".join(f"--task {name}" for name in found)
    raise UsageError(f"the task of {data.train} is unclear, since {guess.why}. Add {flags}.")


def _suits_reranker(data: DataSettings, read: ReadSettings, allowed: Sequence[str]) -> bool:
    """Unless the flags leave only a search, some passage must be marked as wrong."""
    if len(registry.by_rows(allowed)) == 1 or _is_pipe(path := str(data.train)):
        return True
    with suppress(UsageError):
        found = rows.read_rows(sources.find(path, "train"), read, Judgements(), rows.Findings())
        return not all(row.extra for row in itertools.islice(found, _ENOUGH_ROWS))
    return False


def _is_pipe(path: str) -> bool:
    first = sources.names(path)[0]
    return not (storage.is_remote(first) or storage.fetch(first).is_file())


def check_columns(file: Source, data: DataSettings, read: ReadSettings) -> None:
    """Raise if no built-in task finds its columns in the file. It reads only the first rows."""
    if _by_layout(file, data, read, has_head=False) is None:
        _labelled_file(file, read, corpus.with_given_labels(data.labels, read, LabelSet())[0])


def _by_layout(
    file: Source, data: DataSettings, read: ReadSettings, has_head: bool
) -> Guess | None:
    """None if the rows seem to be texts with labels or numbers."""
    with suppress(UsageError), open_table(file, read, True, by_word=True) as table:
        if read.conll or _has_tags(table):
            return Guess("the words have tags", ("tag",))
    wants_labels = bool(read.label_column or data.labels)
    with open_table(file, read, labelled=True) as table:
        titles = {column.name for column in table.columns}
        if _has_answers(titles, read):
            return Guess("the rows have a question, a context and answers", ("qa",))
        is_labelled = wants_labels or bool(titles & _LABEL_TITLES)
        if table.sample and _has_passages(file, table, read, is_labelled):
            return Guess("the rows have a query and a passage", ("retrieval",))
        others = [column for column in table.columns if column.name not in names.ID + names.GROUP]
        if len(others) == 1 and not (is_labelled or has_head):
            return Guess("the texts have no labels", ("mlm",))
    return None


def _has_tags(table: Table) -> bool:
    lines = [len(record.lines) for record in table.sample]
    if table.by_word:
        return len(lines) > 1 and sum(lines) > 2 * len(lines)
    titled = {column.name: column for column in table.columns}
    words = (titled[name].holds_lists for name in conll.WORDS if name in titled)
    spans = (titled[name] for name in character_spans.COLUMNS if name in titled)
    has_both = {"tokens", "tags"} <= titled.keys()
    return has_both or any(words) or any(map(character_spans.holds_spans, spans))


def _has_answers(titles: set[str], read: ReadSettings) -> bool:
    chosen = set(map(names.plain, read.label_column))
    return all(titles.intersection(each) for each in _QA_TITLES) and chosen <= {*_QA_TITLES[-1]}


def _has_passages(file: Source, table: Table, read: ReadSettings, is_labelled: bool) -> bool:
    """Whether the rows are pairs whose second text is no label, and that have no other."""
    try:
        flags = replace(read, label_column=())
        reader = pairs.PairReader(OpenFile(file.name, replace(table, warnings=[]), flags))
    except UsageError:
        return False
    query, passage = reader.text, reader.pair
    assert passage
    if is_labelled:  # Beside a list of passages, labels say which of them answer.
        return passage.holds_lists
    passages = list(map(str, passage.sample))
    repeats = 2 * len(set(passages)) <= len(passages)
    if repeats and sum(map(names.words, passages)) <= 4 * len(passages):
        return False
    if (query.name, passage.name) in names.PAIRS or read.pair_column or passage.name == names.PAIR:
        flags = replace(read, text_column=query.as_flag, pair_column=passage.as_flag)
        with suppress(UsageError), rows.opened(file, flags, LabelSet()):
            return False
    return True


def _labelled_file(source: Source, read: ReadSettings, schema: Schema) -> OpenFile:
    """With its sample, and with its columns' roles in its `input`."""
    try:
        with rows.opened(source, read, schema) as (file, _):
            return file
    except UsageError as error:
        # A column of measurements looks like no column of labels.
        with suppress(UsageError), rows.opened(source, read, Number()) as (file, _):
            return file
        raise UsageError(f"{error} For rows of another kind, name the --task.") from None


def _by_labels(source: Source, data: DataSettings, read: ReadSettings) -> Guess:
    schema, _ = corpus.with_given_labels(data.labels, read, LabelSet())
    file = _labelled_file(source, read, schema)
    table, found = file.table, file.input
    columns = [table.find(word)[0] for word in found.get("labels", ())]
    is_list = len(columns) != 1 or any(isinstance(c, list | dict) for c in columns[0].values)
    is_named = bool(data.labels or table.classes or read.label_separator)
    if not (is_list or is_named) and (guess := _by_numbers(columns[0].title, columns[0].filled)):
        paired = bool(found["paired"]) and "classify" not in guess.likely
        return guess._replace(possible=guess.possible + ("retrieval",) * paired, graded=paired)
    sets: Counter[frozenset[str]] = Counter()
    files = sources.streamed(sources.find(str(data.train), "train"))
    with suppress(UsageError):  # Loading the rows reports the bad ones.
        for row in itertools.islice(
            rows.read_rows(files, read, schema, rows.Findings()), _ENOUGH_ROWS
        ):
            sets[frozenset(row.labels)] += 1
    return _by_sets(set(sets), is_certain=is_list or is_named)


def _by_numbers(title: str, cells: list[Any]) -> Guess | None:
    """None unless the cells are numbers."""
    texts = [labels.tidy(cell) for cell in cells]
    if not names.mostly([names.is_numeric(text.strip("$€£¥%")) for text in texts]):
        return None
    name, values = names.plain(title), set(texts)
    is_score = name in names.NUMBERS and name not in names.CLASSES
    if any(re.search(r"\d[;| ]+\d|,\d+,", text) for text in texts) and not is_score:
        return None
    if any("," in text for text in texts) and not is_score and "." not in "".join(texts):
        why = "a comma may stand between labels or within a number"
        return Guess(why, ("multilabel", "regress"))
    whole = sorted(int(text) for text in values if re.fullmatch(r"[-+]?\d{1,18}", text))
    if any(re.search(r"[.,]\d|[$€£¥%]|\de", text) for text in texts) or (
        len(whole) > _MANY_VALUES and 2 * len(whole) > len(texts) and not _counts(whole)
    ):
        return Guess("the labels are measurements", ("regress",))
    if not whole:
        return None
    is_class = not is_score and (not name or name == "y" or _CLASS_TITLE.search(name))
    if len(values) <= 2 or (is_class and (len(whole) <= _MANY_VALUES or _counts(whole))):
        return Guess("each row has one label", ("classify",), ("multilabel", "regress"))
    return Guess("its whole numbers may be classes or measurements", ("classify", "regress"))


def _counts(numbers: list[int]) -> bool:
    """Whether sorted numbers may count classes: from 0 or 1, though a sample misses some."""
    return numbers[0] in (-1, 0, 1) and numbers[-1] < 4 * len(numbers)


def _by_sets(sets: set[frozenset[str]], is_certain: bool) -> Guess:
    """`is_certain` if a cell's form shows where its labels end, and that none was meant."""
    uses = Counter(label for each in sets for label in each)
    if any(len(each) > 1 for each in sets) or labels.joined(uses):
        if is_certain or max(uses.values()) > 1 or labels.joined(uses):
            return Guess("some rows have several labels", ("multilabel",))
        why = "a mark in its labels may be part of a name, or stand between two"
        return Guess(why, ("classify", "multilabel"))
    if frozenset() not in sets:
        return Guess("each row has one label", ("classify",), ("multilabel",))
    if is_certain or len(uses) < 2:
        return Guess("some rows have no label", ("multilabel",))
    why = "a blank label may mean none, or may be missing (--skip-bad-rows leaves it out)"
    return Guess(why, ("classify", "multilabel"))
