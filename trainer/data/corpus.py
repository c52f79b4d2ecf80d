"""The data of a run. Every rank loads it for itself, and all get the same rows or error."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from trainer import console
from trainer.data import holdout, sources, tagged_split, token_cache
from trainer.data import labels as label_names
from trainer.data.labels import Labelling
from trainer.data.settings import DataSettings, LabelKind, ReadSettings
from trainer.data.split import Split
from trainer.data.tagging import Tagging
from trainer.errors import UsageError
from trainer.text.vocabulary import Vocabulary
from trainer.text.word_tokenizer import usual_overlap

__all__ = ["Corpus", "Split", "load", "load_labelled"]

_NAMED = (LabelKind.SET, LabelKind.ONE, LabelKind.TAGS)


@dataclass(frozen=True)
class Corpus:
    train: Split
    dev: Split | None
    test: Split | None
    labels: tuple[str, ...]  # the model's
    fingerprints: dict[str, str]  # of the files given as train, dev, test and labels
    settings: DataSettings
    vocabulary: Vocabulary

    @property
    def splits(self) -> dict[str, Split]:
        named = {"train": self.train, "dev": self.dev, "test": self.test}
        return {name: split for name, split in named.items() if split is not None}

    @property
    def dev_is_held_out(self) -> bool:
        """Whether dev was split off the `--train` data."""
        return self.dev is not None and self.settings.dev is None


def load(
    data: DataSettings, read: ReadSettings, kind: LabelKind, vocabulary: Vocabulary, seed: int
) -> Corpus:
    if data.train is None:
        raise UsageError("--train is required: the rows to learn from")
    train_path = data.train
    if kind is LabelKind.TAGS and data.window_overlap is None:
        data = replace(data, window_overlap=usual_overlap(data.max_length))
    paths = {"train": train_path, "dev": data.dev, "test": data.test}
    files = {name: sources.find(path) for name, path in paths.items() if path is not None}
    labelling, fingerprints = _given_labels(data.labels, read, kind)
    splits: dict[str, Split] = {}
    for name, found in files.items():
        stored = token_cache.load(
            found, read, labelling, vocabulary, data.max_length, data.window_overlap
        )
        if name == "train" and kind is LabelKind.TAGS:
            labelling = replace(labelling, tagging=tagged_split.settled(stored, labelling.known))
            _check_enough_labels(train_path, labelling)
        elif name == "train" and not labelling.closed:
            labelling = Labelling(kind, label_names.ordered(stored.labels))
            _check_enough_labels(train_path, labelling)
        fingerprints[name] = stored.fingerprint
        splits[name] = _split(stored, labelling)
        _check_pairs_alike(splits["train"], splits[name])
    if data.dev is None and data.dev_fraction:
        splits |= _held_out(splits["train"], data.dev_fraction, seed)
    train, dev, test = splits["train"], splits.get("dev"), splits.get("test")
    return Corpus(train, dev, test, train.labels, fingerprints, data, vocabulary)


def load_labelled(
    path: str,
    read: ReadSettings,
    kind: LabelKind,
    vocabulary: Vocabulary,
    labels: Sequence[str],
    max_length: int,
    window_overlap: int | None,
    tagging: Tagging | None = None,
) -> Split:
    """Rows to score a finished model on. Labels that it lacks follow its own in `Split.labels`."""
    if tagging:  # Numbers in the file can stand for the tags of a single column.
        labels = tagging.columns[0].values if len(tagging.columns) == 1 else ()
    labelling = Labelling(kind, tuple(labels), numbered=bool(labels), tagging=tagging)
    files = sources.find(path)
    stored = token_cache.load(files, read, labelling, vocabulary, max_length, window_overlap)
    split = _split(stored, labelling)
    if split.extra_labels:
        extra = label_names.listed(split.extra_labels)
        console.warn(f"{path} has labels that the model lacks, which count as missed: {extra}.")
    if cut := int(split.truncated.sum()):
        console.warn(
            f"{cut:,} of {len(split):,} rows are too long, and the model misses their end."
        )
    return split


def _split(stored: token_cache.Stored, labelling: Labelling) -> Split:
    if labelling.tagging:
        return tagged_split.TaggedSplit(stored, labelling.tagging)
    return Split(stored, labelling.kind, labelling.known)


def _given_labels(
    path: str | None, read: ReadSettings, kind: LabelKind
) -> tuple[Labelling, dict[str, str]]:
    if path is None:
        return Labelling(kind), {}
    if kind not in _NAMED:
        raise UsageError(f"--labels has no use in a task whose rows have {kind.value}. Remove it.")
    if kind is LabelKind.TAGS and len(read.label_column) > 1:
        raise UsageError("--labels names the tags of one --label-column, not several. Remove it.")
    files = sources.find(path)
    if len(files) > 1:
        raise UsageError(f"--labels takes one file, and {path} stands for {len(files):,}")
    names = label_names.read_names(files[0], read.encoding)
    labelling = Labelling(kind, names, closed=True, numbered=True)
    _check_enough_labels(path, labelling)
    return labelling, {"labels": sources.fingerprint(files)}


def _check_enough_labels(path: str, labelling: Labelling) -> None:
    for column in labelling.tagging.columns if labelling.tagging else ():
        if len(column.values) < 2:
            raise UsageError(
                f"every word of {path} has the tag {column.values[0]!r} in {column.name!r}, which "
                "leaves nothing to learn. Check the data, or --label-column."
            )
    if labelling.kind is LabelKind.SET and not labelling.known:
        raise UsageError(f"no row of {path} has a label. Check the data, or --label-column.")
    if labelling.kind is LabelKind.ONE and len(labelling.known) < 2:
        raise UsageError(
            f"{path} has the one label {labelling.known[0]!r}, and a classifier needs two or more. "
            "Check the data, or --label-column."
        )


def _check_pairs_alike(train: Split, other: Split) -> None:
    odd = np.flatnonzero(other.paired != train.paired[0])
    if len(odd):
        one, two = other.where(odd[0]), train.where(0)
        one, two = (one, two) if train.paired[0] else (two, one)
        raise UsageError(
            f"{two} has a pair of texts, but {one} has one text. Give all files the same columns, "
            "or choose with --text-column and --pair-column."
        )


def _held_out(whole: Split, fraction: float, seed: int) -> dict[str, Split]:
    dev = holdout.dev_rows(whole, fraction, seed)
    if not dev.any():
        console.warn(
            "--train has too few distinct texts or groups to hold out a dev split, so there is "
            "none. Give --dev, or a larger --dev-fraction."
        )
        return {}
    console.say(f"No --dev: holding out {dev.sum():,} of the {len(whole):,} rows of --train.")
    return {"train": whole.subset(np.flatnonzero(~dev)), "dev": whole.subset(np.flatnonzero(dev))}
