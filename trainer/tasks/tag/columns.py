"""Which columns hold a sentence's words, tags, features and predicates."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from trainer.console import count
from trainer.data import columns, labels, names
from trainer.data.readers.conll import UNIVERSAL, is_universal
from trainer.data.readers.records import Key, Table
from trainer.data.settings import ReadSettings
from trainer.errors import UsageError
from trainer.tasks.tag import character_spans, schemes
from trainer.tasks.tag.tagging import Column, Tagging

ROLES, TAGS = "roles", "tags"  # what a column is called that nothing else names


@dataclass(frozen=True)
class ColumnFlags:
    """The tagger's own column flags."""

    features: tuple[str, ...] = ()
    predicate: str | None = None


@dataclass(frozen=True)
class WordColumns:
    words: Key | None
    text: Key | None  # raw text, for the records that have no `words`
    tags: dict[str, Key]
    features: dict[str, Key]
    predicate: Key | None  # in CoNLL, a column for each predicate follows it
    group: Key | None = None
    id: Key | None = None
    spans: bool = False  # whether `tags` lists character spans of `text`

    def describe(self, table: Table) -> str:
        if table.plain and not table.columns[0]:
            return "one text a line"
        roles: dict[str, list[Any]] = {
            "words": [self.words],
            "text": [self.text],
            "spans" if self.spans else "tags": list(self.tags.values()),
            "features": list(self.features.values()),
            "predicates": [self.predicate],
            "group": [self.group],
            "id": [self.id],
        }
        return ", ".join(
            f"{role} from {' and '.join(columns.title_of(table, key) for key in keys)}"
            for role, keys in roles.items()
            if keys and keys[0] in table.columns
        )


def choose(
    name: str,
    table: Table,
    read: ReadSettings,
    flags: ColumnFlags,
    labelled: bool,
    model: Tagging | None,
) -> WordColumns:
    """Choose columns by flag, else as the `model` was trained, else by usual names and places."""
    if read.pair_column:
        raise UsageError("a tagger reads one sentence at a time. Remove --pair-column.")
    if table.by_word and (read.group_column or read.id_column):
        raise UsageError(
            f"{name} has a word on each line, so no column for a group or an id. Remove the flag: "
            "-DOCSTART- or `# newdoc` starts a group, and `# sent_id` gives an id."
        )
    unassigned = columns.Unassigned(name, table)
    tags = _flagged(unassigned, table, "--label-column", read.label_column)
    features = _flagged(unassigned, table, "--feature-column", flags.features)
    spans = _span_column(table, unassigned, tags) if labelled else None
    if spans is None:
        words, text = _words(name, table, unassigned, read, labelled)
    else:
        words, text, tags = None, _raw_text(unassigned, read), {TAGS: spans}
        table.file_findings.changed("character spans are now read")
    table.file_findings.input |= {
        "text": read.text_column,
        "labels": () if spans is None else (columns.as_flag(table, spans),),
        "width": None if all(table.columns.values()) else len(table.columns),
        "other_columns": {"predicate": flags.predicate} if flags.predicate else {},
    }
    predicate = _predicate(name, table, unassigned, read, flags, model)
    if model:
        if model.features and not features:
            features = _as_trained(table, unassigned, model.features)
        features = _renamed(name, features, model.features, "--feature-column")
    if labelled and not (table.by_word and predicate is not None):
        if model and not tags:
            tags = _as_trained(table, unassigned, model.columns)
        if not tags:
            key = _usual_tags(name, table, unassigned, words)
            if model is None and table.by_word and not table.columns[key]:
                _check_not_nested(table, unassigned, key)
            tags = {_usual_name(table, key): key}
        tags = _renamed(name, tags, model.columns, "--label-column") if model else tags
    if table.by_word:
        return WordColumns(words, text, tags, features, predicate)
    group = unassigned.optional("--group-column", read.group_column, names.GROUP)
    identifier = unassigned.optional("--id-column", read.id_column, names.ID)
    return WordColumns(words, text, tags, features, predicate, group, identifier, spans is not None)


def _span_column(table: Table, unassigned: columns.Unassigned, tags: dict[str, Key]) -> Key | None:
    """The column of character spans: the flagged one, or else one with a usual name."""
    titles = {names.plain(title): key for key, title in table.columns.items() if key in unassigned}
    if len(tags) > 1 or (
        not tags and titles.keys() & names.WORDS and titles.keys() & {"tags", "nertags"}
    ):
        return None
    usual = [titles[name] for name in character_spans.COLUMNS if name in titles]
    found = (key for key in tags.values() or usual if character_spans.holds_spans(table, key))
    return next(found, None)


def _raw_text(unassigned: columns.Unassigned, read: ReadSettings) -> Key:
    if read.text_column:
        return unassigned.flagged("--text-column", read.text_column)
    text = unassigned.named(names.TEXT, "the text", "--text-column")
    if text is None:
        raise unassigned.unclear("has spans, but no column named text", "--text-column")
    return text


def _check_not_nested(table: Table, unassigned: columns.Unassigned, last: Key) -> None:
    """Ask which column is meant where the last holds inner spans, as GermEval's does."""

    def types(key: Key) -> set[str]:
        tags = {tag for record in table.sample for tag in record.values.get(key, ())}
        return {tag[2:] for tag in tags} if schemes.detect(tags) or tags == {"O"} else set()

    inner = types(last)
    for key in table.columns:
        outer = types(key) - {""} if key != last and key in unassigned else set()
        if outer and (inner == {""} or outer & inner):
            raise unassigned.unclear(
                f"may have the tags in column {key} or {last}", "--label-column"
            )


def _flagged(
    unassigned: columns.Unassigned, table: Table, flag: str, given: Sequence[str]
) -> dict[str, Key]:
    keys = [unassigned.flagged(flag, word) for word in given]
    return {table.columns[key] or str(key): key for key in keys}


def _words(
    name: str, table: Table, unassigned: columns.Unassigned, read: ReadSettings, labelled: bool
) -> tuple[Key | None, Key | None]:
    """The column of words, and that of raw text."""
    if read.text_column:
        key = unassigned.flagged("--text-column", read.text_column)
        listed = table.by_word or labelled or names.plain(table.columns[key]) in names.WORDS
        return (key, None) if listed else (None, key)
    words = unassigned.named([names.WORDS], "the words", "--text-column")
    if table.by_word and not table.columns[0]:
        return unassigned.flagged("--text-column", "0"), None
    text = unassigned.named(names.TEXT, "the text", "--text-column")
    if labelled or table.by_word:
        if words is None and text is None:
            raise unassigned.unclear("has no column of words, such as `tokens`", "--text-column")
        return (text if words is None else words), None
    if words is None and text is None:
        text = columns.choose(name, table, read, None, ()).text
    return words, text


def _predicate(
    name: str,
    table: Table,
    unassigned: columns.Unassigned,
    read: ReadSettings,
    flags: ColumnFlags,
    model: Tagging | None,
) -> Key | None:
    key: Key | None = None
    if flags.predicate:
        key = unassigned.flagged("--predicate-column", flags.predicate)
        if model and not model.roles:
            raise UsageError("the model was trained without predicates. Remove --predicate-column.")
        if table.by_word and read.label_column:
            raise UsageError(
                f"the roles in {name} are in the columns that follow --predicate-column. "
                "Remove --label-column."
            )
    elif model and not model.roles:
        return None
    elif not table.by_word:
        key = unassigned.named([("predicate",)], "the predicate", "--predicate-column")
    elif is_universal(table) and len(table.columns) > len(UNIVERSAL) and not read.label_column:
        key = len(UNIVERSAL)
    if model and key is None:
        raise unassigned.unclear(
            "names no predicates, which this model needs", "--predicate-column"
        )
    return key


def _as_trained(
    table: Table, unassigned: columns.Unassigned, wanted: Sequence[Column]
) -> dict[str, Key]:
    """All of the columns that the model was trained with, or none."""
    known = {title or str(key): key for key, title in table.columns.items() if key in unassigned}
    if all(column.name in known for column in wanted):
        return {column.name: known[column.name] for column in wanted}
    return {}


def _renamed(
    name: str, found: dict[str, Key], wanted: Sequence[Column], flag: str
) -> dict[str, Key]:
    """Key the columns by the model's names: matched by name, or else in the order given."""
    theirs = [column.name for column in wanted]
    if len(found) != len(theirs):
        listed = f" ({labels.listed(theirs)})" if theirs else ""
        raise UsageError(
            f"the model was trained with {count(len(theirs), f'{flag} flag')}{listed}. "
            f"Give as many, to say which columns of {name} those are."
        )
    if found.keys() == set(theirs):
        return {key: found[key] for key in theirs}
    return dict(zip(theirs, found.values(), strict=True))


def _usual_tags(name: str, table: Table, unassigned: columns.Unassigned, words: Key | None) -> Key:
    key = unassigned.named(names.TAGS, "the tags", "--label-column")
    if key is None and table.by_word and len(table.columns) - 1 in unassigned:
        key = len(table.columns) - 1
    if key is None:
        raise unassigned.unclear("has no column of tags", "--label-column")
    if table.by_word:
        kinds = [{c for r in table.sample for c in r.values.get(k, ())} for k in (words, key)]
        if len(kinds[1]) > max(2 * len(kinds[0]), 20):
            flags = "--text-column and --label-column"
            raise unassigned.unclear("would have far more tags than different words", flags)
    return key


def _usual_name(table: Table, key: Key) -> str:
    return table.columns[key] or TAGS
