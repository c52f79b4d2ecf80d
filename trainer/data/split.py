"""The train, dev or test rows, as a view of the cache. Every method is thread-safe."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from trainer.data import hashes
from trainer.data import labels as label_names
from trainer.data.readers.records import place
from trainer.data.token_cache import Stored, portions
from trainer.text.tokens import Tokens, spans


class Split:
    """Texts, tokens and named labels. A schema with arrays of its own has a subclass."""

    def __init__(
        self, stored: Stored, labels: Sequence[str], rows: np.ndarray | None = None
    ) -> None:
        """A view of `stored`, or of some of its `rows`, under the model's `labels`."""
        self.stored = stored
        self._arrays, self._model_labels = stored.arrays, tuple(labels)
        self._rows: np.ndarray | slice = slice(None) if rows is None else rows
        self._length = len(stored if rows is None else rows)
        self.extra_labels = label_names.ordered(set(stored.labels) - set(labels))
        self.labels = self._model_labels + self.extra_labels
        places = {name: at for at, name in enumerate(self.labels)}
        self._places = np.array([places[name] for name in stored.labels], np.int32)

    def __len__(self) -> int:
        return self._length

    @property
    def left_out(self) -> int:
        """The bad and the unlabelled rows of its files. A part of the files lacks none."""
        return self.stored.findings.left_out if isinstance(self._rows, slice) else 0

    def digest(self) -> str:
        """A hash of the rows as they were read: their order, texts and targets."""
        digest = hashlib.sha256(self.text_hashes.tobytes())
        for start in range(0, len(self), 100_000):
            rows = np.arange(start, min(start + 100_000, len(self)))
            digest.update(self.signatures(rows).tobytes())
        return digest.hexdigest()

    def subset(self, rows: np.ndarray) -> Split:
        return type(self)(self.stored, self._model_labels, self._stored_rows(rows))

    def take(self, rows: np.ndarray) -> Tokens:
        sequences, windows = items(self._arrays["sequence_bounds"], self._stored_rows(rows))
        tokens, lengths = items(self._arrays["token_bounds"], sequences)
        types, seconds = np.zeros(len(tokens), np.int32), self._arrays["second_length"][sequences]
        types[spans(np.cumsum(lengths) - seconds, seconds)] = 1
        return Tokens(self._arrays["id"][tokens].astype(np.int32), types, lengths, windows)

    def targets(self, rows: np.ndarray) -> np.ndarray:
        """[rows, labels] multi-hot."""
        targets = np.zeros((len(rows), len(self.labels)), bool)
        targets[self.positives(rows)] = True
        return targets

    def positives(self, rows: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The row (as a place in `rows`) and label of each true target, with no dense matrix."""
        stored = self._stored_rows(np.arange(len(self)) if rows is None else rows)
        found, counts = items(self._arrays["label_bounds"], stored)
        return np.repeat(np.arange(len(stored)), counts), self._places[self._arrays["label"][found]]

    def signatures(self, rows: np.ndarray) -> np.ndarray:
        """[rows] a number that is equal for rows with the same labels."""
        of_label = np.array([hashes.exact(label) for label in self.labels], np.uint64)
        signatures = np.zeros(len(rows), np.uint64)
        holders, labels = self.positives(rows)
        np.add.at(signatures, holders, of_label[labels])
        return signatures

    @cached_property
    def label_counts(self) -> np.ndarray:
        """[labels] the rows that have each."""
        counts = np.zeros(len(self.labels), np.int64)
        for rows in self.portions():
            counts += np.bincount(self.positives(rows)[1], minlength=len(counts))
        return counts

    @cached_property
    def row_lengths(self) -> np.ndarray:
        """[rows] tokens in each row, over all its windows."""
        return np.diff(self._arrays["token_bounds"][self._arrays["sequence_bounds"]])[self._rows]

    @property
    def most_windows(self) -> int:
        """The most sequences that any one row has."""
        return int(np.diff(self._arrays["sequence_bounds"])[self._rows].max())

    @property
    def full_lengths(self) -> np.ndarray:
        """[rows] tokens that each row would have with no `--max-length`."""
        return self._arrays["full_length"][self._rows]

    @property
    def truncated(self) -> np.ndarray:
        """[rows] whether the model misses some of the text."""
        return self._arrays["truncated"][self._rows]

    @property
    def paired(self) -> np.ndarray:
        return self._arrays["paired"][self._rows]

    @property
    def half_empty(self) -> np.ndarray:
        """Whether a row is a pair that lacks one of its texts."""
        bounds = self._arrays["text_bounds"]
        lacking = (bounds[1:] == bounds[:-1]).reshape(-1, 2).any(axis=1)
        return lacking[self._rows] & self.paired

    @property
    def text_hashes(self) -> np.ndarray:
        return self._arrays["text_hash"][self._rows]

    @property
    def folded_hashes(self) -> np.ndarray:
        """Equal for texts that differ only in width, case and white space."""
        return self._arrays["folded_hash"][self._rows]

    @cached_property
    def groups(self) -> np.ndarray:
        """[rows] each row's document or group, numbered from 0 in order of appearance."""
        keys = self._arrays["group"][self._rows]
        if (keys < 0).all():
            return np.arange(len(self))
        _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
        return np.argsort(np.argsort(first))[inverse]

    def token_counts(self, vocab_size: int) -> np.ndarray:
        """[vocab_size] how often each token occurs."""
        counts = np.zeros(vocab_size, np.int64)
        for rows in self.portions():
            counts += np.bincount(self.take(rows).ids, minlength=vocab_size)
        return counts

    def used_ids(self, vocab_size: int) -> np.ndarray:
        return np.flatnonzero(self.token_counts(vocab_size))

    def portions(self) -> Iterator[np.ndarray]:
        """All rows, a few at a time, so that a pass over them needs little memory."""
        for rows in portions(np.append(0, np.cumsum(self.row_lengths)), 500_000):
            yield np.arange(rows.start, rows.stop)

    def text(self, row: int) -> str:
        """The row's text; the first one, of a pair."""
        return self._string(2 * self._stored_row(row))

    def pair(self, row: int) -> str | None:
        stored = self._stored_row(row)
        return self._string(2 * stored + 1) if self._arrays["paired"][stored] else None

    def whole_texts(self, rows: np.ndarray) -> list[str]:
        """Each row's text, followed by its second one if it is a pair."""
        data, bounds = self._arrays["text"].data, self._arrays["text_bounds"]
        starts, ends = (bounds[2 * self._stored_rows(rows) + at].tolist() for at in (0, 2))
        return [str(data[start:end], "utf-8") for start, end in zip(starts, ends, strict=True)]

    @property
    def text_sizes(self) -> np.ndarray:
        """[rows] the bytes of `whole_texts`."""
        return np.diff(self._arrays["text_bounds"][::2])[self._rows]

    def where(self, row: int) -> str:
        """Where a row came from, such as `train.csv, line 7`."""
        stored = self._stored_row(row)
        file, line, item = (int(self._arrays[name][stored]) for name in ("file", "line", "item"))
        return place(self.stored.paths[file], self.stored.findings.units[file], line, item)

    def _stored_rows(self, rows: np.ndarray) -> np.ndarray:
        rows = np.asarray(rows, np.int64)
        return rows if isinstance(self._rows, slice) else self._rows[rows]

    def _stored_row(self, row: int) -> int:
        return int(self._stored_rows(np.array([range(len(self))[row]]))[0])

    def _string(self, item: int) -> str:
        start, end = self._arrays["text_bounds"][item : item + 2]
        return self._arrays["text"][start:end].tobytes().decode()


def items(bounds: np.ndarray, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The places that the chosen runs cover, and each run's length."""
    first = bounds[chosen]
    lengths = bounds[chosen + 1] - first
    return spans(first, lengths), lengths
