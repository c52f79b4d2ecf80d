"""Documents laid end to end and cut into full sequences, as RoBERTa's were (Liu et al. 2019).

It is a view of the training rows, so dev is held out and audited by documents, and no shard's or
file's end shows in it. The tokenizer's closing token, such as [SEP], stands between documents.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from trainer.data.ragged import Ragged
from trainer.data.split import Split
from trainer.text.template import Template

_ROWS = "rows"


class _Ids:
    """The tokens of all the sequences, as far as `Ragged` needs an array."""

    def __init__(self, rows: Split, template: Template, length: int) -> None:
        (text,) = template.text_slots
        self._rows, self._template, self._opening = rows, template.ids, int(text)
        closing = len(template) - self._opening
        self._length, self._room = length, length - len(template)
        # A row gives up its opening tokens, and its closing ones if its document goes on.
        sizes = rows.row_lengths - self._opening - closing * rows.get("goes_on")
        self._starts = np.append(0, sizes.cumsum())
        total = max(int(self._starts[-1]) - closing, 1)
        self.lengths = np.full(math.ceil(total / self._room), length, np.int32)
        self.lengths[-1] -= -total % self._room

    def __getitem__(self, places: np.ndarray) -> np.ndarray:
        sequences, at = np.divmod(places, self._length)
        from_end = at - self.lengths[sequences]
        is_text = (at >= self._opening) & (from_end <= self._opening - len(self._template))
        ids = self._template.take(np.where(at < self._opening, at, from_end), mode="wrap")
        stream = (sequences * self._room + at - self._opening)[is_text]
        rows, stored = self._starts.searchsorted(stream, "right") - 1, self._rows.arrays["id"]
        firsts = stored.bounds[self._rows.stored_rows(rows)] + self._opening
        ids[is_text] = stored.values[firsts + stream - self._starts[rows]]
        return ids

    def row_at(self, sequence: int) -> int:
        return int(self._starts[:-1].searchsorted(sequence * self._room, "right")) - 1


@dataclass(frozen=True, eq=False)
class Packed(Split):
    """It has only tokens."""

    @classmethod
    def of(cls, rows: Split, template: Template, length: int) -> Packed:
        ids = _Ids(rows, template, length)
        count, bounds = len(ids.lengths), np.append(0, ids.lengths.cumsum(dtype=np.int64))
        arrays = {
            "id": Ragged(ids, bounds),  # type: ignore[arg-type]
            "type": Ragged(np.broadcast_to(template.types[0], bounds[-1]), bounds),
            "length": Ragged(ids.lengths, np.arange(count + 1)),
            "windows": np.broadcast_to(1, count),
        }
        return cls(arrays, rows.paths, rows.findings, rows.fingerprint, related={_ROWS: rows})

    def digest(self) -> str:
        return self.related[_ROWS].digest()

    def prefetch(self, start: int, stop: int) -> None:
        ids = self.arrays["id"].values
        self.related[_ROWS].prefetch(ids.row_at(start), ids.row_at(stop) + 1)
