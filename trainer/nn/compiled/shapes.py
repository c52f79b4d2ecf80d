"""The few shapes that a run's micro-batches are padded to, since XLA compiles for each. NumPy only.

Dense layers see the tokens end to end, with a little filler after the last. For attention, whole
sequences are packed side by side into rows of one width.
"""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterable, Sequence

import numpy as np

from trainer.data import batches
from trainer.nn.arrays import cheapest_cuts, padded_width
from trainer.nn.batch import Shape, selected_count
from trainer.text.tokens import Tokens

MOST_TRAINING_SHAPES = 6
_ENOUGH_FILLER = 0.08  # Below this share of the real tokens, another shape is not worth compiling.

Cut = list[tuple[np.ndarray, Shape]]  # each micro-batch's rows, and its shape


def pack(lengths: np.ndarray, width: int) -> tuple[np.ndarray, int]:
    """Each sequence's first cell in rows of `width`, and the row count. Best fit decreasing."""
    firsts, count = np.zeros(len(lengths), np.int64), 0
    gaps: list[tuple[int, int]] = []  # the room at the end of each row, and its first cell
    order = np.argsort(-lengths, kind="stable")
    for sequence, length in zip(order.tolist(), lengths[order].tolist(), strict=True):
        if (at := bisect.bisect_left(gaps, (length, 0))) < len(gaps):
            room, cell = gaps.pop(at)
        else:
            room, cell, count = width, count * width, count + 1
        firsts[sequence] = cell
        bisect.insort(gaps, (room - length, cell + length))
    return firsts, count


def needed(tokens: Tokens, width: int) -> Shape:
    """The smallest shape that holds `tokens`, at no less than this width."""
    lengths = tokens.lengths.astype(np.int64)
    width = max(width, int(lengths.max(initial=0)))
    selected = selected_count(tokens) or 0
    return Shape(len(tokens.ids), len(lengths), selected, pack(lengths, width)[1], width)


def holds(shape: Shape, other: Shape) -> bool:
    return all(mine >= theirs for mine, theirs in zip(shape, other, strict=True))


def _holding(shapes: Iterable[Shape]) -> Shape:
    return Shape(*map(max, zip(*shapes, strict=True)))


def _with_room(shape: Shape) -> Shape:
    """Attention needs a cell for every token, filler included."""
    return shape._replace(packs=max(shape.packs, -(-shape.tokens // shape.width)))


def _rounded(size: int, unit: int) -> int:
    return max(1, -(-size // unit)) * unit


class TrainingShapes:
    """Planned before the first step, from a sample of the shards that this rank will get.

    Every shape holds `smallest`, and the last holds `largest_row`, a bound on any one row. So a
    micro-batch that fits no shape can be halved until it does, and nothing is compiled later.
    """

    def __init__(
        self, shards: Iterable[Tokens], smallest: Tokens, largest_row: Shape, token_cap: int
    ) -> None:
        self._token_cap, self._width = token_cap, padded_width(largest_row.width)
        seen = [
            needed(shard.take(rows), self._width)
            for shard in shards
            for rows in batches.even_micro_batches(shard.row_lengths, token_cap)
        ]
        least = needed(smallest, self._width)
        self.shapes = [self._padded([least, *group]) for group in _groups(sorted(seen) or [least])]
        if largest_row.tokens > 1.25 * self.shapes[-1].tokens:
            self.shapes.append(self.shapes[-1])
        self.shapes[-1] = self._padded([self.shapes[-1], largest_row])

    def cut(self, shard: Tokens) -> Cut:
        lengths, found = shard.row_lengths, []
        waiting = batches.even_micro_batches(lengths, self._token_cap)
        while waiting:
            rows = waiting.pop()
            wanted = needed(shard.take(rows), self._width)
            if shape := next((shape for shape in self.shapes if holds(shape, wanted)), None):
                found.append((rows, shape))
            else:
                assert len(rows) > 1
                waiting += [rows[half] for half in batches.shards(lengths[rows], 2)]
        return found

    def _padded(self, shapes: Sequence[Shape]) -> Shape:
        tokens, sequences, selected, packs, _ = _holding(shapes)
        tokens, sequences, selected = (_rounded(size, 8) for size in (tokens, sequences, selected))
        return _with_room(Shape(tokens, sequences, selected, packs, self._width))


def _groups(ascending: list[Shape]) -> list[list[Shape]]:
    """The fewest groups of similar size that keep the filler low."""
    sizes = padded_width(np.array([shape.tokens for shape in ascending]))
    for count in range(1, MOST_TRAINING_SHAPES + 1):
        edges = sorted({0, *cheapest_cuts(sizes, sizes, count), len(sizes)})
        if np.diff(edges) @ sizes[np.array(edges[1:]) - 1] <= (1 + _ENOUGH_FILLER) * sizes.sum():
            break
    return [ascending[first:end] for first, end in itertools.pairwise(edges)]


class InferenceShape:
    """One shape for rows that are not known in advance. It grows, with room to spare, to fit."""

    def __init__(self, token_cap: int, row_cap: int | None) -> None:
        self._token_cap, self._row_cap = token_cap, row_cap
        self.shape = Shape(0, 0, 0, 0, 0)

    def cut(self, tokens: Tokens) -> Cut:
        known, cap = self.shape, self._token_cap
        if cap <= 2 * known.tokens:  # Near enough: one more micro-batch beats compiling again.
            cap = min(cap, known.tokens)
        parts = batches.even_micro_batches(tokens.row_lengths, cap, self._row_cap)
        width = max(known.width, _rounded(int(tokens.lengths.max(initial=0)), 64))
        wanted = _holding(needed(tokens.take(rows), width) for rows in parts)
        if not holds(known, wanted):
            roomy = Shape(
                min(_rounded(wanted.tokens, 256), _rounded(max(cap, wanted.tokens), 8)),
                _rounded(wanted.sequences * 3 // 2, 8),
                _rounded(wanted.selected * 9 // 8, 8),
                wanted.packs * 9 // 8 + 1,
                width,
            )
            repacked = known._replace(packs=known.packs * known.width // width)
            self.shape = _with_room(_holding([repacked, roomy]))
        return [(rows, self.shape) for rows in parts]
