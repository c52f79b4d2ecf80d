"""The data of a run. Every rank loads it for itself, and all get the same rows or error."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from trainer import console
from trainer.data import folds, hashes, holdout, order, prepared, sources, token_cache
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
    audited: dict[str, Any] | None = None  # the `Audit` that a prepared folder has for these rows

    @cached_property
    def trained(self) -> Split:
        """The rows that the steps draw from: those of `train`, unless the task packs them."""
        return self.schema.trained(self.train, self.vocabulary, self.max_length)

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
    folder, data = prepared.Folder.at(data.train), with_lengths(data, schema, longest)
    assert data.max_length is not None
    extent = data.max_length, data.window_overlap
    if folder:
        data, files = _in_folder(folder, data, schema)
        schema, fingerprints = _with_prepared_labels(folder, data.labels, read, schema)
    else:
        data, files = files_of(data)
        schema, fingerprints = with_given_labels(data.labels, read, schema)
    schema, of_options = schema.with_other_files(files["train"], read, vocabulary, extent[0])
    fingerprints |= of_options
    splits: dict[str, Split] = {}
    for name, found in files.items():
        stored = token_cache.load(found, read, schema, vocabulary, *extent)
        fingerprints[name] = stored.fingerprint
        if name == "train" and len(stored):
            schema = fitted(schema, stored, data)
        elif not (len(stored) and schema.has_labels(stored)):
            if name != "test":
                fix = "Remove --dev, to hold out rows of --train" if name == "dev" else _CHECK
                raise UsageError(f"no row of {getattr(data, name)} has a label. {fix}.")
            console.warn(f"no row of {data.test} has a label, so it is not scored. {_PREDICT}.")
            continue
        splits[name] = folder.viewed(stored, schema) if folder else schema.split(stored)
        _check_pairs_alike(splits["train"], splits[name])
    whole, dev, test = splits["train"], splits.get("dev"), splits.get("test")
    corpus = Corpus(whole, dev, test, whole.labels, fingerprints, data, vocabulary, schema)
    if folder and (summary := folder.content.get("summary")):
        # Large data keeps its dev under any seed, since choosing another reads all of it.
        if order.windows_for(len(whole), len(whole.arrays["id"].values)) > 1:
            seed = summary["seed"]
        if summary["of"] == summarised(corpus, seed):
            return _as_summarised(corpus, folder, summary)
        console.say(f"{folder.path} was audited with another dev, test or labels: reading it all.")
    exact = data.dev_split == "exact"
    if data.folds and data.fold:
        return replace(corpus, **_fold_held_out(whole, data.folds, data.fold, seed, exact))
    if data.dev is None and data.dev_fraction:
        return replace(corpus, **_held_out(whole, data.dev_fraction, seed, exact))
    return corpus


def with_lengths(data: DataSettings, schema: Schema, longest: int | None) -> DataSettings:
    max_length = data.max_length or min(schema.default_length, longest or schema.default_length)
    overlap = data.window_overlap
    overlap = schema.default_overlap(max_length) if overlap is None else overlap
    return replace(data, max_length=max_length, window_overlap=overlap)


def files_of(data: DataSettings) -> tuple[DataSettings, dict[str, list[Any]]]:
    """The settings with the splits that a folder brings, and the sources of each split."""
    data = sources.with_splits(data)
    paths = {"train": data.train, "dev": data.dev, "test": data.test}
    return data, {name: sources.find(path, name) for name, path in paths.items() if path}


def fitted(schema: Schema, train: Split, data: DataSettings) -> Schema:
    """The schema that reads dev and test."""
    known = {"numbered": data.labels is not None} | train.findings.input
    return replace(schema.fitted(train, str(data.train)), trained_on=Input.from_json(known))


def summarised(corpus: Corpus, seed: int) -> list[Any]:
    """All that decides which rows each split has and what the audit finds, as JSON."""
    data = corpus.settings
    how = [seed, data.dev_split, data.dev_fraction, data.folds, data.fold]
    holds_out = data.dev is None and (data.dev_fraction or data.folds)
    return [corpus.fingerprints, list(corpus.labels), how if holds_out else None]


def load_labelled(
    path: str,
    read: ReadSettings,
    schema: Schema,
    vocabulary: Vocabulary,
    max_length: int,
    window_overlap: int | None,
) -> Split:
    """Rows to score a finished model on. Labels that it lacks follow its own in `Split.labels`."""
    files: list[Any]
    if folder := prepared.Folder.at(path):
        _check_framing(folder, schema)
        if not (named := [name for name in ("test", "dev", prepared.HELD_OUT) if name in folder]):
            raise UsageError(f"{path} was prepared with no dev or test rows. Give a file to score.")
        files = [prepared.Input(folder, named[0])]
    else:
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
    names, fingerprint = given_labels(path, read)
    return schema.with_label_list(names, path), {"labels": fingerprint}


def given_labels(path: str, read: ReadSettings) -> tuple[tuple[str, ...], str]:
    """The names in the `--labels` file, and its fingerprint."""
    files = sources.find(path)
    if len(files) > 1:
        raise UsageError(f"--labels takes one file, and {path} stands for {len(files):,}")
    return label_names.read_names(files[0], read.encoding), sources.fingerprint(files)


def _in_folder(
    folder: prepared.Folder, data: DataSettings, schema: Schema
) -> tuple[DataSettings, dict[str, list[Any]]]:
    """As `files_of`. The settings name the files that the folder was made from."""
    _check_framing(folder, schema)
    made, files = folder.content["paths"], {"train": [prepared.Input(folder, "train")]}
    dev = data.dev or (None if data.folds else made["dev"])
    data = replace(data, dev=dev, test=data.test or made["test"])
    for name, path in {"dev": data.dev, "test": data.test}.items():
        if name in folder and path in (made[name], folder.path):
            files[name] = [prepared.Input(folder, name)]
        elif path:
            files[name] = sources.find(path, name)  # type: ignore[assignment]
    return replace(data, labels=data.labels or made["labels"]), files


def _check_framing(folder: prepared.Folder, schema: Schema) -> None:
    if schema.framing != folder.content["framing"]:
        raise folder.refusal(
            f"for --model {folder.content['model']}, whose prompts or casing this run does not "
            "share. Train a model that does"
        )


def _with_prepared_labels(
    folder: prepared.Folder, path: str | None, read: ReadSettings, schema: Schema
) -> tuple[Schema, dict[str, str]]:
    if path is None:
        return schema, {}
    names = folder.content["labels"]
    if path != folder.content["paths"]["labels"] and [*given_labels(path, read)[0]] != names:
        raise folder.refusal(f"without the labels of {path}. Remove --labels")
    return schema.with_label_list(tuple(names), path), {"labels": f"{hashes.exact(ascii(names)):x}"}


def _as_summarised(corpus: Corpus, folder: prepared.Folder, summary: dict[str, Any]) -> Corpus:
    splits = corpus.splits
    if prepared.HELD_OUT in folder:
        dev, is_left = folder.split(prepared.HELD_OUT), np.ones(len(corpus.train), bool)
        is_left[dev.get("row")] = False
        splits["train"] = corpus.train.subset(np.flatnonzero(is_left))
        splits["dev"] = folder.viewed(dev, corpus.schema).subset(np.arange(len(dev)))
    known: dict[str, Any] = {k: split.knowing(summary["facts"][k]) for k, split in splits.items()}
    return replace(corpus, **known, audited=summary["audit"])


def _check_pairs_alike(train: Split, other: Split) -> None:
    odd = np.flatnonzero(other.paired != train.paired[0])
    if len(odd):
        one, two = other.where(odd[0]), train.where(0)
        one, two = (one, two) if train.paired[0] else (two, one)
        raise UsageError(
            f"{two} has a pair of texts, but {one} has one text. Give all files the same columns, "
            "or choose with --text-column and --pair-column."
        )


def _held_out(whole: Split, fraction: float, seed: int, exact: bool) -> dict[str, Any]:
    dev = holdout.dev_rows(whole, fraction, seed, exact)
    if not dev.any():
        console.warn(
            "--train has too few distinct texts or groups to hold out a dev split, so there is "
            "none. Give --dev, or a larger --dev-fraction."
        )
        return {}
    console.say(f"No --dev: holding out {dev.sum():,} of the {len(whole):,} rows of --train.")
    return _divided(whole, dev)


def _fold_held_out(whole: Split, count: int, fold: int, seed: int, exact: bool) -> dict[str, Any]:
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
