"""A micro-batch: the rows that go through the encoder at once, as one run of tokens."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

from trainer.nn.arrays import NUMPY, Array, Backend
from trainer.text.tokens import Tokens, Words

T = TypeVar("T")


class Shape(NamedTuple):
    """The sizes that a compiled program pads a micro-batch to."""

    tokens: int
    sequences: int  # and rows, of which there are never more
    selected: int  # the tokens that a head reads one by one: words to tag, or masked tokens
    packs: int  # Attention works on this many packs of sequences,
    width: int  # each of this many tokens.


@dataclass(frozen=True, eq=False)
class MicroBatch:
    """What index arrays are computed from. Each block has its own, and gets them from `Inputs`.

    With a `shape`, the `per_...` methods append filler. Filler tokens belong to no row, so they
    have no gradient. Without one, those methods change nothing.
    """

    tokens: Tokens
    slots: Array = None  # [rows] each row's position in the global batch, which decides dropout
    targets: Mapping[str, np.ndarray] = field(default_factory=dict)
    shape: Shape | None = None
    xp: Backend = NUMPY
    _computed: dict[Hashable, Any] = field(default_factory=dict, init=False)

    def get(self, compute: Callable[..., T], *arguments: Hashable) -> T:
        """`compute(self, *arguments)`, computed only once."""
        if (compute, arguments) not in self._computed:
            self._computed[compute, arguments] = compute(self, *arguments)
        return self._computed[compute, arguments]

    @cached_property
    def lengths(self) -> Array:
        """[sequences]"""
        return self.xp.cast(self.tokens.lengths, np.int64)

    @cached_property
    def starts(self) -> Array:
        """[sequences] the first token of each."""
        return self.xp.starts(self.lengths)

    @cached_property
    def token_sequences(self) -> Array:
        return self.xp.owners(self.lengths)

    @cached_property
    def positions(self) -> Array:
        """[tokens] each token's position in its sequence."""
        return self.xp.offsets(self.lengths, self.token_sequences)

    @cached_property
    def sequence_rows(self) -> Array:
        """[sequences] A long row has several sequences: its windows."""
        return self.xp.owners(self.tokens.windows)

    @cached_property
    def token_rows(self) -> Array:
        return self.xp.take(self.sequence_rows, self.token_sequences)

    @cached_property
    def row_lengths(self) -> Array:
        return self.xp.bincount(self.token_rows, self.xp.size(self.tokens.windows))

    @cached_property
    def row_starts(self) -> Array:
        return self.xp.starts(self.row_lengths)

    @property
    def words(self) -> Words:
        assert self.tokens.words is not None
        return self.tokens.words

    @property
    def filler_row(self) -> int:
        """The row that pooling adds filler to, and then drops: one past the last."""
        return self.shape.sequences if self.shape else 0

    def per_token(self, values: Array, filler: float = 0) -> Array:
        return _filled(values, self.shape.tokens, filler) if self.shape else values

    def per_sequence(self, values: Array, filler: float = 0) -> Array:
        return _filled(values, self.shape.sequences, filler) if self.shape else values

    per_row = per_sequence

    def per_selected(self, values: Array, filler: float = 0) -> Array:
        return _filled(values, self.shape.selected, filler) if self.shape else values


def selected_count(tokens: Tokens) -> int | None:
    """The number of words to tag, or of masked tokens. None where a head reads whole rows."""
    if tokens.words:
        return len(tokens.words.places)
    return None if tokens.targets is None else int((tokens.targets >= 0).sum())


def _filled(values: np.ndarray, size: int, filler: float) -> np.ndarray:
    filled = np.full((size, *values.shape[1:]), filler, values.dtype)
    filled[: len(values)] = values
    return filled


_TWO, _ONE = np.zeros(2, np.int64), np.ones(1, np.int64)
SAMPLE = MicroBatch(  # Any index array can be computed for it, which shows its type and rank.
    Tokens(_TWO, _TWO, 2 * _ONE, _ONE, _TWO, Words(_ONE, _ONE, np.zeros((1, 0), np.int64))), _ONE
)
