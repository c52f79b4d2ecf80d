"""What in the data would make a score an overestimate, or a label impossible to learn."""

from __future__ import annotations

import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from trainer.console import count
from trainer.data import hashes
from trainer.data.corpus import Corpus
from trainer.data.labels import joined, listed
from trainer.data.schema import AuditDetails
from trainer.data.split import Split
from trainer.text.tokenizer import Tokenizer
from trainer.text.vocabulary import Vocabulary

FEW_POSITIVES = 10
MUCH_UNKNOWN = 0.05
_EXAMPLES = 5


@dataclass(frozen=True)
class Leak:
    """Rows of dev or test whose text is also in train."""

    exact: int
    folded: int  # the exact ones included
    examples: list[dict[str, str]]  # `where`, `train` and `text`


@dataclass(frozen=True)
class Repeats:
    duplicates: int  # rows whose folded text an earlier row of the split has
    conflicts: int  # texts that are labelled in more than one way
    examples: list[dict[str, str]]  # `where`, `other` and `text` of some conflicts


@dataclass(frozen=True)
class Lengths:
    """The lengths of a split's rows in tokens, special ones included, before truncation."""

    median: int
    p95: int
    p99: int
    longest: int
    truncated: int  # rows
    empty: int  # rows
    unknown_share: float  # of the tokens that the model sees, those of the template left out


@dataclass(frozen=True)
class Audit:
    """What the audit found. Each dict but `label_counts` is keyed by split."""

    examples: dict[str, int]
    dev_is_held_out: bool
    leaks: dict[str, Leak]
    repeats: dict[str, Repeats]
    label_counts: dict[str, int]  # in the --train data, before any split
    positives: dict[str, dict[str, int]]
    unknown_labels: dict[str, list[str]]  # those that the model will lack
    similar_labels: list[list[str]]
    joined_labels: list[str]  # those that look like several labels in one
    unknown_for_case: float  # the share of train rows with an [UNK] that lower case would mend
    numeric_labels: bool  # the labels look like measurements, not classes
    max_length: int
    fitted_length: bool  # If so, rows are truncated only at the model's limit.
    lengths: dict[str, Lengths]
    skipped: dict[str, dict[str, Any]]  # `count`, and the first `rows`
    unit: str  # what `positives` counts
    details: AuditDetails

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Audit:
        """The inverse of `asdict`."""
        kinds = {"leaks": Leak, "repeats": Repeats, "lengths": Lengths}
        parts = {k: {n: kind(**v) for n, v in stored[k].items()} for k, kind in kinds.items()}
        fields: dict[str, Any] = stored | parts | {"details": AuditDetails(**stored["details"])}
        return cls(**fields)

    def warnings(self) -> list[str]:
        labels = [*self._of_labels(), *self.details.warnings]
        return [*self._of_leaks(), *labels, *self._of_repeats(), *self._of_lengths()]

    def _figures(self) -> Iterator[tuple[str, dict[str, str]]]:
        """The table's rows: a title, and a cell for each split to which it applies."""

        def each(parts: dict[str, Any], name: str, form: str = ",") -> dict[str, str]:
            return {split: format(getattr(part, name), form) for split, part in parts.items()}

        yield "rows", {name: f"{rows:,}" for name, rows in self.examples.items()}
        yield (
            "bad rows skipped",
            {k: f"{s['count']:,}" for k, s in self.skipped.items() if s["count"]},
        )
        yield "also in train", each(self.leaks, "exact")
        yield "  ignoring width, case, spaces", each(self.leaks, "folded")
        yield "duplicates", each(self.repeats, "duplicates")
        yield "texts with conflicting labels", each(self.repeats, "conflicts")
        yield from self.details.figures.items()
        yield "tokens in the median row", each(self.lengths, "median")
        yield "  95th percentile", each(self.lengths, "p95")
        yield "  99th percentile", each(self.lengths, "p99")
        yield "  longest", each(self.lengths, "longest")
        yield "rows truncated", each(self.lengths, "truncated")
        yield "[UNK] tokens", each(self.lengths, "unknown_share", ".2%")

    def cells(self) -> list[list[str]]:
        """The audit's figures as a table, with a header row."""
        lines = ((title, row) for title, row in self._figures() if row)
        rows = ([title, *(row.get(name, "") for name in self.examples)] for title, row in lines)
        return [["", *self.examples], *rows]

    def to_json(self, said: Iterable[str] = ()) -> dict[str, Any]:
        """`said` are the warnings that reading the files gave."""
        leaked = {name: leak.exact for name, leak in self.leaks.items()}
        first = {"examples": self.examples, "leaked": leaked, "label_counts": self.label_counts}
        fields = asdict(self)
        del fields["unit"]
        details = fields.pop("details")["fields"]
        return first | fields | details | {"warnings": [*said, *self.warnings()]}

    def _of_leaks(self) -> Iterator[str]:
        for name, leak in self.leaks.items():
            if not leak.folded:
                continue
            example = leak.examples[0]
            near = f", {leak.folded:,} ignoring width, case and spaces" * (leak.folded > leak.exact)
            yield (
                f"{leak.exact:,} of {self.examples[name]:,} {name} rows are also in train{near} "
                f"({leak.folded / self.examples[name]:.1%}). Its score leaves them out, "
                f"unless there are no others. For one, {example['where']} is {example['train']}."
            )

    def _of_labels(self) -> Iterator[str]:
        train = self.positives["train"]
        if absent := [label for label, n in train.items() if not n]:
            yield f"no training row has {listed(absent)}: the model cannot learn that."
        if few := [f"{label} ({n})" for label, n in train.items() if 0 < n < FEW_POSITIVES]:
            yield (
                f"under {FEW_POSITIVES} training {self.unit}s for {count(len(few), 'label')}, "
                f"too few to learn well: {listed(few)}."
            )
        for name, unknown in self.unknown_labels.items():
            if unknown:
                yield f"labels in {name} but not in train count as missed: {listed(unknown)}."
            scarce = [
                f"{label} ({self.positives[name][label]})"
                for label in train
                if self.positives[name][label] < FEW_POSITIVES // 2
            ]
            if scarce:
                yield (
                    f"under {FEW_POSITIVES // 2} {name} {self.unit}s for "
                    f"{count(len(scarce), 'label')}, too few to score: {listed(scarce)}."
                )
        if self.similar_labels:
            spellings = (" and ".join(map(repr, alike)) for alike in self.similar_labels)
            yield (
                "labels that differ only in case, width, spaces or a last full stop count as "
                f"different labels: {listed(spellings, 5)}."
            )
        if several := listed(map(repr, self.joined_labels), 3):
            every = (label for counts in self.positives.values() for label in counts)
            mark = joined(every)[self.joined_labels[0]]
            yield (
                f"labels that look like several in one: {several}. If they are, use --task "
                f"multilabel --label-separator {'space' if mark.isspace() else shlex.quote(mark)}"
            )
        if self.numeric_labels:
            yield f"the {len(train):,} labels look like measurements. Did you mean --task regress?"

    def _of_repeats(self) -> Iterator[str]:
        for name, repeats in self.repeats.items():
            if repeats.conflicts:
                example = repeats.examples[0]
                yield (
                    f"{name} has {count(repeats.conflicts, 'text')} with different labels in "
                    f"different rows. For one, see {example['where']} and {example['other']}."
                )

    def _of_lengths(self) -> Iterator[str]:
        cut = [
            f"{lengths.truncated:,} of {self.examples[name]:,} in {name}"
            for name, lengths in self.lengths.items()
            if lengths.truncated
        ]
        if cut:
            longest = max(lengths.longest for lengths in self.lengths.values())
            fix = "The model takes no more, so" if self.fitted_length else "Raise it, or"
            yield (
                f"rows beyond --max-length {self.max_length} are truncated: {', '.join(cut)}. "
                f"The longest has {longest:,} tokens. {fix} {self.details.long_text_advice}."
            )
        for name, lengths in self.lengths.items():
            if lengths.empty:
                yield f"{name} has {count(lengths.empty, 'row')} with an empty text."
        if self.lengths and self.unknown_for_case >= MUCH_UNKNOWN:
            yield (
                f"{self.unknown_for_case:.0%} of the train rows have words that are [UNK] only "
                "because of their capitals. Add --lowercase."
            )
        shares = {name: lengths.unknown_share for name, lengths in self.lengths.items()}
        if shares and max(shares.values()) >= MUCH_UNKNOWN:
            name = max(shares, key=lambda name: shares[name])
            yield (
                f"{shares[name]:.0%} of the tokens in {name} are [UNK], unknown to the model. "
                "Choose a --model for the language of the texts."
            )


def audit(corpus: Corpus) -> Audit:
    splits, scored, trained_on = corpus.splits, corpus.scored, corpus.schema.trained_on
    fitted = bool(trained_on and trained_on.fitted_length)
    if stored := corpus.audited:
        return replace(Audit.from_dict(stored), max_length=corpus.max_length, fitted_length=fitted)
    positives = {
        name: dict(zip(split.labels, split.label_counts.tolist(), strict=True))
        for name, split in splits.items()
    }
    parts = ["train", "dev"] if corpus.dev_is_held_out else ["train"]
    totals = {label: sum(positives[name][label] for name in parts) for label in corpus.labels}
    spellings = dict.fromkeys(label for split in splits.values() for label in split.labels)
    read = {name: split for name, split in splits.items() if name not in parts[1:]}
    return Audit(
        examples={name: len(split) for name, split in splits.items()},
        dev_is_held_out=corpus.dev_is_held_out,
        leaks={name: _leak(split, corpus.train) for name, split in scored.items()},
        repeats={name: _repeats(split) for name, split in splits.items()},
        label_counts=totals,
        positives=positives,
        unknown_labels={name: list(split.extra_labels) for name, split in scored.items()},
        similar_labels=_similar(spellings),
        joined_labels=[] if corpus.settings.labels else list(joined(spellings)),
        unknown_for_case=_unknown_for_case(corpus.train, corpus.vocabulary),
        numeric_labels=_are_measurements(corpus.labels),
        max_length=corpus.max_length,
        fitted_length=fitted,
        lengths={name: _lengths(split, corpus.vocabulary) for name, split in splits.items()},
        skipped={
            name: {"count": split.findings.bad_count, "rows": split.findings.bad_rows(split.paths)}
            for name, split in read.items()
        },
        unit=corpus.schema.UNIT,
        details=corpus.schema.audit(splits),
    )


def _leak(split: Split, train: Split) -> Leak:
    def shared(name: str) -> np.ndarray:
        return np.flatnonzero(hashes.among(split.get(name), np.sort(train.get(name))))

    exact, rows = len(shared("text_hash")), shared("folded_hash")
    train_hashes, first = train.folded_hashes, rows[:_EXAMPLES]
    examples = [
        _example(split, row) | {"train": train.where(int(np.argmax(train_hashes == own)))}
        for row, own in zip(first, split.get("folded_hash", first), strict=True)
    ]
    return Leak(exact, len(rows), examples)


def _repeats(split: Split) -> Repeats:
    texts = split.get("pair_hash" if "pair_hash" in split.arrays else "folded_hash")
    order = np.argsort(texts, kind="stable").astype(np.int32)
    again = np.flatnonzero(~hashes.changes(texts[order])) - 1
    earlier, later = order[again], order[again + 1]
    differ = split.signatures(earlier) != split.signatures(later)
    earlier, later = earlier[differ], later[differ]
    first = np.unique(texts[earlier], return_index=True)[1]
    examples = [
        _example(split, earlier[at]) | {"other": split.where(later[at])}
        for at in first[np.argsort(earlier[first])[:_EXAMPLES]]
    ]
    return Repeats(len(again), len(first), examples)


def _lengths(split: Split, vocabulary: Vocabulary) -> Lengths:
    lengths = split.full_lengths
    median, p95, p99, longest = np.percentile(lengths, [50, 95, 99, 100], method="higher").tolist()
    counts = split.token_counts(len(vocabulary.pieces))
    single, pair = vocabulary.single, vocabulary.pair
    seen = counts.sum() - counts[np.union1d(single.special_ids, pair.special_ids)].sum()
    unknown_id = vocabulary.unknown_id
    unknown = 0.0 if unknown_id is None else float(counts[unknown_id] / max(seen, 1))
    no_tokens = np.where(split.paired, lengths == len(pair), lengths == len(single))
    cuts = split.get("pair_start")
    empty = int((no_tokens | split.paired & ((cuts == 0) | (cuts == split.counts("text")))).sum())
    return Lengths(median, p95, p99, longest, int(split.truncated.sum()), empty, unknown)


def _example(split: Split, row: int) -> dict[str, str]:
    return {"where": split.where(row), "text": split.text(row)[:200]}


def _similar(labels: Iterable[str]) -> list[list[str]]:
    alike = defaultdict(list)
    for label in labels:
        alike[hashes.fold(label).rstrip(".。")].append(label)
    return [spellings for spellings in alike.values() if len(spellings) > 1]


def _unknown_for_case(split: Split, vocabulary: Vocabulary) -> float:
    """The share of some rows that have a word which the model knows only in lower case."""
    if vocabulary.lowercase:
        return 0.0
    texts = [split.text(row)[:2000] for row in range(0, len(split), len(split) // 1000 + 1)]
    unknown = []
    for written in (texts, [text.lower() for text in texts]):
        ids, sizes = Tokenizer(vocabulary, 512).pieces(written)
        owners = np.repeat(np.arange(len(texts)), sizes)[ids == vocabulary.unknown_id]
        unknown.append(np.bincount(owners, minlength=len(texts)))
    return float((unknown[1] < unknown[0]).mean())


def _are_measurements(labels: tuple[str, ...]) -> bool:
    numbers = all(re.fullmatch(r"-?\d*\.?\d+(e[-+]?\d+)?", label) for label in labels)
    return numbers and sum("." in label for label in labels) > 10
