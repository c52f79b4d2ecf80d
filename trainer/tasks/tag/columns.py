"""Which columns hold a sentence's words, tags, features and predicates."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from trainer.console import count
from trainer.data import labels
from trainer.data.columns import GROUP, ID, TEXT, OpenFile, Role
from trainer.data.layouts import conll
from trainer.data.reader import Reader
from trainer.data.table import Column
from trainer.errors import UsageError
from trainer.tasks.tag import character_spans, schemes, tagging

ROLES, TAGS = "roles", "tags"  # what a column is called that nothing else names
_WORDS = Role("words", "--text-column", (conll.WORDS,))
_TAGS = Role("tags", "--label-column", conll.TAGS)
_SPANS = Role("spans")
_FEATURES = Role("features", "--feature-column")
_PREDICATES = Role("predicates", "--predicate-column", (("predicate",),))


@dataclass(frozen=True)
class ColumnFlags:
    """The tagger's own column flags."""

    features: tuple[str, ...] = ()
    predicate: str | None = None


class WordColumns(Reader):
    """Chooses columns by flag, else as the `model` was trained, else by names, places and cells."""

    roles = (_WORDS, TEXT, _TAGS, _SPANS, _FEATURES, _PREDICATES)

    def __init__(
        self, file: OpenFile, flags: ColumnFlags, labelled: bool, model: tagging.Tagging | None
    ) -> None:
        if file.read.pair_column:
            raise UsageError("a tagger reads one sentence at a time. Remove --pair-column.")
        if file.table.by_word and (file.read.group_column or file.read.id_column):
            raise UsageError(
                f"{file.name} has a word on each line, so no column for a group or an id. Remove "
                "the flag: -DOCSTART- or `# newdoc` starts a group, and `# sent_id` gives an id."
            )
        self.labelled, self.model = labelled, model
        trained = file.trained.other_columns.get("predicate") if file.trained else None
        predicate = flags.predicate or (trained if trained and file.has(trained) else None)
        given = [(_FEATURES.flag, word) for word in flags.features]
        super().__init__(file, [*given, (_PREDICATES.flag, predicate)] if predicate else given)
        file.input |= {
            "text": file.read.text_column,
            "labels": [self.spans.as_flag] if self.spans else [],
            "other_columns": {"predicate": predicate} if predicate else {},
        }

    def choose(self) -> None:
        columns, model, by_word = self.columns, self.model, self.table.by_word
        self.spans = self._find_spans() if self.labelled else None
        self.words, self.raw = self._find_words()  # Raw text is for the records without words.
        self.predicate = self._find_predicate()  # In CoNLL, a column for each predicate follows it.
        self.features = self._named(_FEATURES, model.features if model else None)
        self.tags: dict[str, Column] = {}
        trained = model.columns if model else None
        if self.spans:
            self.tags = self._renamed({TAGS: self.spans}, _TAGS, trained)
        elif self.labelled and not (by_word and self.predicate):
            self.tags = self._named(_TAGS, trained)
        if not by_word:
            self.group, self.id = columns.find(GROUP), columns.find(ID)

    def _find_spans(self) -> Column | None:
        """The flagged column or else one with a usual name, if it holds spans and not tags."""
        columns = self.columns
        has_tags = columns.called(conll.WORDS) and columns.called(["tags", "nertags"])
        usual = [each for name in character_spans.COLUMNS for each in columns.called([name])]
        flagged = columns[_TAGS]
        if len(flagged) > 1 or (has_tags and not flagged):
            return None
        if found := next(filter(character_spans.holds_spans, flagged or usual), None):
            columns.take(_SPANS, found)
            flagged.clear()
        return found

    def _find_words(self) -> tuple[Column | None, Column | None]:
        columns, by_word = self.columns, self.table.by_word
        if flagged := next(iter(columns[_WORDS]), None):
            if self.spans:
                is_raw = not flagged.holds_lists
            else:
                is_raw = not (by_word or self.labelled or flagged.name in conll.WORDS)
            if is_raw:
                return None, columns.take(TEXT, columns[_WORDS].pop())[0]
            return flagged, None
        if by_word and not self.table.titles[0]:
            return columns.take(_WORDS, self.table.columns[0])[0], None
        if self.spans:
            if text := columns.find(TEXT):
                return None, text
            return columns.need(_WORDS, "has spans, but no column named text"), None
        words = columns.find(_WORDS)
        if not (self.labelled or by_word):
            if not (columns.find(TEXT) or words):
                columns.take(TEXT, Reader(replace(self.file, trained=None, input={})).text)
            return words, columns.find(TEXT)
        return words or columns.need(TEXT, "has no column of words, such as `tokens`"), None

    def _find_predicate(self) -> Column | None:
        columns, model, table = self.columns, self.model, self.table
        if model and not model.roles:
            if columns[_PREDICATES]:
                raise UsageError(
                    "the model was trained without predicates. Remove --predicate-column."
                )
            return None
        if table.by_word and columns[_PREDICATES] and columns[_TAGS]:
            raise UsageError(
                f"the roles in {self.file.name} are in the columns that follow --predicate-column. "
                "Remove --label-column."
            )
        if conll.is_universal(table) and not (columns[_PREDICATES] or columns[_TAGS]):
            columns.take(_PREDICATES, *table.columns[len(conll.UNIVERSAL) :][:1])
        found = columns.find(_PREDICATES) if columns[_PREDICATES] or not table.by_word else None
        if model and not found:
            raise columns.unclear("names no predicates, which this model needs", _PREDICATES.flag)
        return found

    def _named(self, role: Role, trained: Sequence[tagging.Column] | None) -> dict[str, Column]:
        """The flagged columns; else all that the model was trained with; else the usual tags."""
        free = {column.as_flag: column for column in self.columns.free}
        if not self.columns[role] and trained and all(each.name in free for each in trained):
            self.columns.take(role, *(free[each.name] for each in trained))
        found = {column.as_flag: column for column in self.columns[role]}
        if role is _TAGS and not found:
            column = self.columns.find(_TAGS) or self._likely_tags()
            self._check_not_swapped(column)
            found = {column.title or TAGS: column}
        return self._renamed(found, role, trained)

    def _renamed(
        self, found: dict[str, Column], role: Role, trained: Sequence[tagging.Column] | None
    ) -> dict[str, Column]:
        """Key the columns by the model's names: matched by name, or else in the order given."""
        theirs = list(found) if trained is None else [column.name for column in trained]
        if len(found) != len(theirs):
            listed = f" ({labels.listed(theirs)})" if theirs else ""
            raise UsageError(
                f"the model was trained with {count(len(theirs), f'{role.flag} flag')}{listed}. "
                f"Give as many, to say which columns of {self.file.name} those are."
            )
        if found.keys() == set(theirs):
            return {name: found[name] for name in theirs}
        return dict(zip(theirs, found.values(), strict=True))

    def _likely_tags(self) -> Column:
        """CoNLL's last column, unless the cells speak for another."""
        columns, last = self.columns, self.table.columns[-1]
        if not self.table.by_word or last not in columns.free:
            raise columns.unclear("has no column of tags", _TAGS.flag)
        types = {column: _span_types(column) for column in columns.free}
        inner, others = types.pop(last), [column for column in types if types[column] - {""}]
        if not inner and len(others) == 1 and (self.model is None or self.model.columns[0].scheme):
            cells = _distinct(last)
            if self.model or len(cells) <= 2 or all(map(str.isdecimal, cells)):
                return columns.take(_TAGS, *others)[0]  # The last is a flag or a number.
        # Or the last may hold the inner spans of another, as GermEval's does.
        rivals = [column for column in others if inner <= {""} or inner & types[column] - {""}]
        if rivals and self.model is None:
            either = f"may have the tags in column {rivals[0].key} or {last.key}"
            raise columns.unclear(either, _TAGS.flag)
        return columns.take(_TAGS, last)[0]

    def _check_not_swapped(self, tags: Column) -> None:
        if not (self.table.by_word and self.words):
            return
        if len(_distinct(tags)) > max(2 * len(_distinct(self.words)), 20):
            flags = "--text-column and --label-column"
            raise self.columns.unclear("would have far more tags than different words", flags)


def _distinct(column: Column) -> set[str]:
    return {str(cell) for cells in column.sample for cell in cells or ()}


def _span_types(column: Column) -> set[str]:
    """With "" for O. None, unless its tags mark spans."""
    tags = _distinct(column)
    tags = set(map(schemes.prefixed, tags)) if schemes.has_suffixes(tags) else tags
    return {tag[2:] for tag in tags} if schemes.detect(tags) or tags == {"O"} else set()
