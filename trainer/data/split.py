"""The train, dev or test rows of any task, as a view of named arrays. It is thread-safe.

`token_cache` writes the arrays that every split has. A task adds its own, and may give these:

| target        | what `targets` returns, in place of the labels' multi-hot |
| signature     | a number that is equal for rows with the same targets     |
| content       | what `digest` covers in place of the signature            |
| pair_hash     | by which a row is a duplicate, if not by `folded_hash`    |
| prompt_length | `Tokens.prompt_lengths`                                   |
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from trainer.data import hashes
from trainer.data import labels as label_names
from trainer.data.pages import Paged
from trainer.data.ragged import Arrays, Ragged, portions
from trainer.data.rows import Findings
from trainer.data.table import place
from trainer.text.tokens import Tokens, Words

T = TypeVar("T")
_TEXT_AT_ONCE = 1 << 22  # bytes


@dataclass(frozen=True, eq=False)
class Split:
    arrays: Arrays  # of all the rows of its files
    paths: tuple[str, ...]
    findings: Findings
    fingerprint: str  # of the files
    model_labels: tuple[str, ...] = ()
    chosen: np.ndarray | None = None  # its rows among those of `arrays`, if not all of them
    related: Mapping[str, Split] = field(default_factory=dict)  # such as passages to search

    def __len__(self) -> int:
        return len(next(iter(self.arrays.values())) if self.chosen is None else self.chosen)

    # Other views

    def subset(self, rows: np.ndarray) -> Split:
        return replace(self, chosen=self.stored_rows(rows))

    def under(self, labels: Sequence[str]) -> Split:
        return replace(self, model_labels=tuple(labels))

    def with_arrays(self, **arrays: Any) -> Split:
        return replace(self, arrays=self.arrays | arrays)

    def derived(self, make: Callable[..., T], *arguments: Any) -> T:
        """`make(split, *arguments)`, worked out once for this view."""
        known, key = self.__dict__.setdefault("_derived", {}), (make, *arguments)
        return known[key] if key in known else known.setdefault(key, make(self, *arguments))

    # What takes a pass over all rows. A prepared folder keeps it.

    def facts(self) -> dict[str, Any]:
        return {name: self._fact(name) for name in _FACTS}

    def knowing(self, facts: Mapping[str, Any]) -> Split:
        known = replace(self)
        known.__dict__["_derived"] = {(make,): facts[name] for name, make in _FACTS.items()}
        return known

    def _fact(self, name: str) -> Any:
        return self.derived(_FACTS[name])

    # Any array

    def stored_rows(self, rows: np.ndarray | None = None) -> np.ndarray:
        """Where some of its rows, or else all, are in `arrays`."""
        rows = np.arange(len(self)) if rows is None else np.asarray(rows, np.int64)
        return rows if self.chosen is None else self.chosen[rows]

    def stored_row(self, row: int) -> int:
        return range(len(self))[row] if self.chosen is None else int(self.chosen[row])

    def get(self, name: str, rows: np.ndarray | None = None) -> Any:
        array = self.arrays[name]
        if rows is not None:
            return array[self.stored_rows(rows)]
        whole = array[:] if isinstance(array, Paged) else array
        return whole if self.chosen is None else whole[self.chosen]

    def flat(self, name: str, rows: np.ndarray) -> np.ndarray:
        """`get`, with the rows of a ragged array end to end."""
        found = self.get(name, rows)
        return found.values if isinstance(found, Ragged) else found

    def counts(self, name: str) -> np.ndarray:
        """[rows] the length of each in a ragged array."""
        return self.arrays[name].counts[slice(None) if self.chosen is None else self.chosen]

    def portions(self) -> Iterator[np.ndarray]:
        return portions(self.row_lengths, 500_000)

    @property
    def is_paged(self) -> bool:
        return isinstance(self.arrays["id"].values, Paged)

    def prefetch(self, start: int, stop: int) -> None:
        """Bring to this machine what steps will read of a run of rows, if it is not here."""
        if start >= min(stop, len(self)):
            return
        first, last = self.stored_row(start), self.stored_row(min(stop, len(self)) - 1)
        for array in self.arrays.values():
            values = array.values if isinstance(array, Ragged) else array
            if isinstance(values, Paged) and values.is_sampled:
                is_ragged = isinstance(array, Ragged)
                ends = array.bounds[first : last + 2][[0, -1]] if is_ragged else (first, last + 1)
                values.prefetch(*ends)

    # Tokens

    def take(self, rows: np.ndarray) -> Tokens:
        ids, types = (self.flat(name, rows).astype(np.int32) for name in ("id", "type"))
        lengths, words, prompts = self.get("length", rows), None, None
        if "word_place" in self.arrays:
            places, features = self.get("word_place", rows), self.flat("word_feature", rows)
            words = Words(places.counts, places.values.astype(np.int64), features.astype(np.int64))
        if "prompt_length" in self.arrays:
            prompts = self.get("prompt_length", rows).astype(np.int64)
        sizes = lengths.values.astype(np.int64)
        return Tokens(ids, types, sizes, lengths.counts, None, words, prompts)

    @cached_property
    def row_lengths(self) -> np.ndarray:
        """[rows] tokens in each row, over all its windows."""
        return self.counts("id")

    @property
    def most_windows(self) -> int:
        return self._fact("most_windows")

    @property
    def longest(self) -> int:
        """Of the `full_lengths`."""
        return self._fact("longest")

    @property
    def full_lengths(self) -> np.ndarray:
        """[rows] tokens that each row would have with no `--max-length`."""
        return self.get("full_length")

    @property
    def truncated(self) -> np.ndarray:
        """[rows] whether the model misses some of the text."""
        return self.get("truncated")

    @property
    def paired(self) -> np.ndarray:
        """[rows] whether the model reads two texts in one sequence."""
        return self.get("paired")

    def token_counts(self, vocab_size: int) -> np.ndarray:
        """[vocab_size] how often each token occurs."""
        counts = np.array(self._fact("token_counts"), np.int64)
        return np.pad(counts, (0, vocab_size - len(counts)))

    def used_ids(self, vocab_size: int) -> np.ndarray:
        return np.flatnonzero(self.token_counts(vocab_size))

    # Labels and targets

    @cached_property
    def extra_labels(self) -> tuple[str, ...]:
        """Those that its files name and the model lacks."""
        named = {*self.arrays["label"].names, *self.findings.declared}
        return label_names.ordered(named - set(self.model_labels))

    @cached_property
    def labels(self) -> tuple[str, ...]:
        return self.model_labels + self.extra_labels

    @cached_property
    def _label_places(self) -> np.ndarray:
        places = {name: at for at, name in enumerate(self.labels)}
        return np.array([places[name] for name in self.arrays["label"].names], np.int32)

    def positives(self, rows: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The row (as a place in `rows`) and label of each true target, with no dense matrix."""
        found = self.get("label", rows)
        return found.owners, self._label_places[found.values]

    @cached_property
    def label_counts(self) -> np.ndarray:
        """[labels] the rows that have each."""
        counts = np.array(self._fact("label_counts"), np.int64)
        return np.pad(counts, (0, len(self.labels) - len(counts)))

    def targets(self, rows: np.ndarray) -> np.ndarray:
        """The task's own, or else [rows, labels] multi-hot."""
        if "target" in self.arrays:
            return self.flat("target", rows)
        targets = np.zeros((len(rows), len(self.labels)), bool)
        targets[self.positives(rows)] = True
        return targets

    def signatures(self, rows: np.ndarray) -> np.ndarray:
        """[rows] a number that is equal for rows with the same targets."""
        if "signature" in self.arrays:
            return self.get("signature", rows)
        of_label = np.array([hashes.exact(label) for label in self.labels], np.uint64)
        signatures = np.zeros(len(rows), np.uint64)
        holders, labels = self.positives(rows)
        np.add.at(signatures, holders, of_label[labels])
        return signatures

    # Which rows are the same, or belong together

    def digest(self) -> str:
        """A hash of the rows as they were read: their order, texts and targets. Runs store it."""
        return self._fact("digest")

    @property
    def text_hashes(self) -> np.ndarray:
        return self.get("text_hash")

    @property
    def folded_hashes(self) -> np.ndarray:
        """Equal for texts that differ only in width, case and white space."""
        return self.get("folded_hash")

    @cached_property
    def groups(self) -> np.ndarray:
        """[rows] each row's document or group, numbered from 0 in order of appearance."""
        keys = self.get("group")
        first, named = np.arange(len(self), dtype=np.int32), np.flatnonzero(keys >= 0)
        firsts, numbers = hashes.numbered(keys[named])
        first[named] = named[firsts][numbers]
        return (first == np.arange(len(self), dtype=np.int32)).cumsum(dtype=np.int32)[first] - 1

    # Texts, and where they came from

    def text(self, row: int) -> str:
        """The row's text; the first one, of a pair."""
        return self._texts(row)[0]

    def pair(self, row: int) -> str | None:
        return self._texts(row)[1]

    def texts(self, rows: np.ndarray) -> Iterator[tuple[str, str | None]]:
        """`text` and `pair` of rows in any order. Many are read at once, in their stored order."""
        batches = self.counts("text")[rows].cumsum() // _TEXT_AT_ONCE
        for some in np.split(rows, np.flatnonzero(np.diff(batches)) + 1):
            ordered, places = np.unique(some, return_inverse=True)
            arrays = {name: self.get(name, ordered) for name in ("text", "pair_start")}
            yield from map(replace(self, arrays=arrays, chosen=None)._texts, places.tolist())

    def whole_texts(self, rows: np.ndarray | None = None) -> list[str]:
        """Each row's text, followed by its second one if it is a pair."""
        text, stored = self.arrays["text"], self.stored_rows(rows)
        starts, ends = text.bounds[stored], text.bounds[stored + 1]
        first, last = starts.min(initial=len(text.values)), ends.max(initial=0)
        if last - first > 4 * (ends - starts).sum() and isinstance(text.values, Paged):
            return replace(self, arrays={"text": text[stored]}, chosen=None).whole_texts()
        data, edges = text.values[first:last].data, ((x - first).tolist() for x in (starts, ends))
        return [str(data[start:end], "utf-8") for start, end in zip(*edges, strict=True)]

    def where(self, row: int) -> str:
        """Where a row came from, such as `train.csv, line 7`."""
        file, line, item = self.arrays["origin"][self.stored_row(row)].tolist()
        return place(self.paths[file], self.findings.units[file], line, item)

    @property
    def left_out(self) -> int:
        """The bad and the unlabelled rows of its files. A part of the files lacks none."""
        return self.findings.left_out if self.chosen is None else 0

    def _texts(self, row: int) -> tuple[str, str | None]:
        stored = self.stored_row(row)
        data, cut = self.arrays["text"].row(stored).tobytes(), self.arrays["pair_start"][stored]
        return (data.decode(), None) if cut < 0 else (data[:cut].decode(), data[cut:].decode())


def _counted(numbers: Iterator[np.ndarray]) -> list[int]:
    counts = np.zeros(0, np.int64)
    for some in numbers:
        more = np.bincount(some, minlength=len(counts))
        counts = more + np.pad(counts, (0, len(more) - len(counts)))
    return counts.tolist()


def _digest(split: Split) -> str:
    digest, own = hashlib.sha256(split.get("row_hash").data), "content" in split.arrays
    for rows in split.portions():
        digest.update((split.flat("content", rows) if own else split.signatures(rows)).tobytes())
    return digest.hexdigest()


_FACTS: dict[str, Callable[[Split], Any]] = {
    "digest": _digest,
    "longest": lambda split: int(split.full_lengths.max()),
    "most_windows": lambda split: int(split.get("windows").max()),
    "token_counts": lambda split: _counted(split.flat("id", rows) for rows in split.portions()),
    "label_counts": lambda split: _counted(split.positives(rows)[1] for rows in split.portions()),
}
