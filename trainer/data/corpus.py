"""The data of a run. Every rank loads it for itself, and all get the same rows or error."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from trainer import console
from trainer.data import folds, holdout, sources, token_cache
from trainer.data import labels as label_names
from trainer.data.remembered import PAIR_FLAGS, Input
from trainer.data.schema import Schema
from trainer.data.settings import DataSettings, ReadSettings
from trainer.data.split import Split
from trainer.errors import UsageError
from trainer.text.vocabulary import Vocabulary

__all__ = ["Corpus", "Split", "load", "load_labelled", "load_unlabelled"]

_CHECK = "Check the data, or --label-column"
_PREDICT = "`trainer predict` labels such rows"
_UNEVEN = 1.5  # the largest fold over the smallest


@dataclass(frozen=True)
class Corpus:
    train: Split
    dev: Split | None
    test: Split | None
    labels: tuple[str, ...]  # the model's
    fingerprints: dict[str, str]  # of the files that were read, by the setting that names them
    settings: DataSettings
    vocabulary: Vocabulary
    schema: Schema  # fitted to the training rows

    @property
    def splits(self) -> dict[str, Split]:
        named = {"train": self.train, "dev": self.dev, "test": self.test}
        return {name: split for name, split in named.items() if split is not None}

    @property
    def scored(self) -> dict[str, Split]:
        """Dev and then test, as far as there are any."""
        return {name: split for name, split in self.splits.items() if name != "train"}

    @property
    def max_length(self) -> int:
        assert self.settings.max_length is not None  # `load` has filled it in.
        return self.settings.max_length

    @property
    def dev_is_held_out(self) -> bool:
        """Whether dev was split off the `--train` data."""
        return self.dev is not None and self.settings.dev is None


def load(
    data: DataSettings,
    read: ReadSettings,
    schema: Schema,
    vocabulary: Vocabulary,
    seed: int,
    longest: int | None = None,
) -> Corpus:
    """`longest` is the most tokens that the model takes."""
    if data.train is None:
        raise UsageError("--train is required: the rows to learn from")
    train_path, data = data.train, sources.with_splits(data)
    max_length = data.max_length or min(schema.default_length, longest or schema.default_length)
    data = replace(data, max_length=max_length)
    if data.window_overlap is None:
        data = replace(data, window_overlap=schema.default_overlap(max_length))
    paths = {"train": train_path, "dev": data.dev, "test": data.test}
    files = {name: sources.find(path, name) for name, path in paths.items() if path is not None}
    schema, fingerprints = with_given_labels(data.labels, read, schema)
    schema, of_options = schema.with_other_files(files["train"], read, vocabulary, max_length)
    fingerprints |= of_options
    splits: dict[str, Split] = {}
    for name, found in files.items():
        stored = token_cache.load(found, read, schema, vocabulary, max_length, data.window_overlap)
        fingerprints[name] = stored.fingerprint
        if name == "train" and len(stored):
            known = {"numbered": data.labels is not None} | stored.findings.input
            schema = replace(schema.fitted(stored, train_path), trained_on=Input.from_json(known))
        elif not (len(stored) and schema.has_labels(stored)):
            if name != "test":
                fix = "Remove --dev, to hold out rows of --train" if name == "dev" else _CHECK
                raise UsageError(f"no row of {paths[name]} has a label. {fix}.")
            console.warn(f"no row of {data.test} has a label, so it is not scored. {_PREDICT}.")
            continue
        splits[name] = schema.split(stored)
        _check_pairs_alike(splits["train"], splits[name])
    exact = data.dev_split == "exact"
    if data.folds and data.fold:
        splits |= _fold_held_out(splits["train"], data.folds, data.fold, seed, exact)
    elif data.dev is None and data.dev_fraction:
        splits |= _held_out(splits["train"], data.dev_fraction, seed, exact)
    train, dev, test = splits["train"], splits.get("dev"), splits.get("test")
    return Corpus(train, dev, test, train.labels, fingerprints, data, vocabulary, schema)


def load_labelled(
    path: str,
    read: ReadSettings,
    schema: Schema,
    vocabulary: Vocabulary,
    max_length: int,
    window_overlap: int | None,
) -> Split:
    """Rows to score a finished model on. Labels that it lacks follow its own in `Split.labels`."""
    files = sources.find(path, "test")
    schema, _ = schema.with_other_files(files, read, vocabulary, max_length)
    stored = token_cache.load(files, read, schema, vocabulary, max_length, window_overlap)
    if not (len(stored) and schema.has_labels(stored)):
        raise UsageError(f"no row of {path} has a label, so there is nothing to score. {_PREDICT}.")
    split = schema.split(stored)
    for paired in np.unique(split.paired):
        (schema.trained_on or Input()).check_pairs(path, bool(paired), PAIR_FLAGS)
    if split.extra_labels:
        extra = label_names.listed(split.extra_labels)
        console.warn(f"{path} has labels that the model lacks, which count as missed: {extra}.")
    if cut := int(split.truncated.sum()):
        console.warn(
            f"{cut:,} of {len(split):,} rows are too long, and the model misses their end."
        )
    return split


def load_unlabelled(path: str, read: ReadSettings, corpus: Corpus) -> Split:
    """More texts to train on, without those that dev and test hold."""
    # The schema knows the training file's columns, and uses those that this file has too.
    read = replace(
        read, text_column=None, pair_column=None, label_column=(), group_column=None, id_column=None
    )
    schema, files = corpus.schema.unlabelled(), sources.find(path, "train")
    extent = corpus.max_length, corpus.settings.window_overlap
    split = token_cache.load(files, read, schema, corpus.vocabulary, *extent)
    _check_pairs_alike(corpus.train, split)
    leaks = np.zeros(len(split), bool)
    for held_out in corpus.scored.values():
        leaks |= np.isin(split.folded_hashes, held_out.folded_hashes)
    if leaks.all():
        raise UsageError(
            f"every row of --unlabelled {path} is also a dev or test row, which a model must not "
            "learn from. Give other texts."
        )
    if leaks.any():
        console.warn(
            f"{leaks.sum():,} of the {len(split):,} rows of --unlabelled {path} are also dev or "
            f"test rows, so they are left out. The first is {split.where(int(leaks.argmax()))}."
        )
        split = split.subset(np.flatnonzero(~leaks))
    if cut := int(split.truncated.sum()):
        console.warn(f"{cut:,} unlabelled rows are too long, and the model misses their end.")
    return split


def with_given_labels(
    path: str | None, read: ReadSettings, schema: Schema
) -> tuple[Schema, dict[str, str]]:
    if path is None:
        return schema, {}
    schema.check_label_list(read)
    files = sources.find(path)
    if len(files) > 1:
        raise UsageError(f"--labels takes one file, and {path} stands for {len(files):,}")
    names = label_names.read_names(files[0], read.encoding)
    return schema.with_label_list(names, path), {"labels": sources.fingerprint(files)}


def _check_pairs_alike(train: Split, other: Split) -> None:
    odd = np.flatnonzero(other.paired != train.paired[0])
    if len(odd):
        one, two = other.where(odd[0]), train.where(0)
        one, two = (one, two) if train.paired[0] else (two, one)
        raise UsageError(
            f"{two} has a pair of texts, but {one} has one text. Give all files the same columns, "
            "or choose with --text-column and --pair-column."
        )


def _held_out(whole: Split, fraction: float, seed: int, exact: bool) -> dict[str, Split]:
    dev = holdout.dev_rows(whole, fraction, seed, exact)
    if not dev.any():
        console.warn(
            "--train has too few distinct texts or groups to hold out a dev split, so there is "
            "none. Give --dev, or a larger --dev-fraction."
        )
        return {}
    console.say(f"No --dev: holding out {dev.sum():,} of the {len(whole):,} rows of --train.")
    return _divided(whole, dev)


def _fold_held_out(whole: Split, count: int, fold: int, seed: int, exact: bool) -> dict[str, Split]:
    numbers = folds.assign(whole, count, seed, exact)
    sizes = np.unique(numbers, return_counts=True)[1]
    if len(sizes) < count:
        raise UsageError(
            f"--train has too few distinct texts or groups for --folds {count}: they fill "
            f"{console.count(len(sizes), 'fold')}. Use fewer folds, or check --group-column."
        )
    dev = numbers == fold - 1
    console.say(
        f"Fold {fold} of {count}: holding out {dev.sum():,} of the {len(whole):,} rows of --train."
    )
    if sizes.max() > _UNEVEN * sizes.min() + 1:  # An odd row left over is no cause to warn.
        console.warn(
            f"the folds are uneven, from {sizes.min():,} to {sizes.max():,} rows, because rows "
            "that share a group or a text stay in one fold. Remove texts that recur in many "
            "groups, or use fewer folds."
        )
    return _divided(whole, dev)


def _divided(whole: Split, dev: np.ndarray) -> dict[str, Split]:
    return {"train": whole.subset(np.flatnonzero(~dev)), "dev": whole.subset(np.flatnonzero(dev))}
