"""The few shapes that a run's micro-batches are padded to, since XLA compiles for each. NumPy only.

Dense layers see the tokens end to end, with a little filler after the last. The Triton kernels'
attention does too. For XLA's own, whole sequences are packed side by side into rows of one width.
"""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from trainer.data import batches
from trainer.nn.architecture import Architecture
from trainer.nn.arrays import cheapest_cuts, padded_width
from trainer.nn.batch import Shape, selected_count
from trainer.nn.tuning import Tuning
from trainer.text.tokens import Tokens

_MOST_SHAPES, _MOST_PART_SHAPES = 7, 2  # The parts may need one more, for a long row.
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


class Padding(NamedTuple):
    """What a shape has to meet."""

    unit: int = 8  # The tokens are a multiple of this.
    packed: bool = True  # If not, a shape has no packs and no width.

    @classmethod
    def of(cls, config: Architecture, tuning: Tuning) -> Padding:
        unit = tuning.token_block if tuning.covers_layers(config) else 8
        return cls(unit, not tuning.covers_attention(config))

    def needed(self, tokens: Tokens, width: int) -> Shape:
        """The smallest shape that holds `tokens`, at no less than this width."""
        lengths = tokens.lengths.astype(np.int64)
        sizes = len(tokens.ids), len(lengths), selected_count(tokens) or 0
        if not self.packed:
            return Shape(*sizes, 0, 0)
        width = max(width, int(lengths.max(initial=0)))
        return Shape(*sizes, pack(lengths, width)[1], width)

    def holding(self, shapes: Iterable[Shape]) -> Shape:
        """Attention needs a cell for every token, filler included."""
        tokens, sequences, selected, packs, width = _largest(shapes)
        sizes = _rounded(tokens, self.unit), _rounded(sequences, 8), _rounded(selected, 8)
        if not self.packed:
            return Shape(*sizes, 0, 0)
        width = padded_width(width)
        return Shape(*sizes, max(packs, -(-sizes[0] // width)), width)


def holds(shape: Shape, other: Shape) -> bool:
    return all(mine >= theirs for mine, theirs in zip(shape, other, strict=True))


def _largest(shapes: Iterable[Shape]) -> Shape:
    return Shape(*map(max, zip(*shapes, strict=True)))


def _rounded(size: int, unit: int) -> int:
    return max(1, -(-size // unit)) * unit


class TrainingShapes:
    """Planned before the first step, from a sample of the shards that this rank will get.

    A shard that fits one of the `whole` shapes is one micro-batch. Any other is cut into `parts`,
    the last of which holds `largest_row`, a bound on any one row. All shapes hold `smallest`.
    If the sample is not the whole run, the largest shapes get some `room` to spare.
    """

    def __init__(
        self,
        shards: Iterable[Tokens],
        smallest: Tokens,
        largest_row: Shape,
        token_cap: int,
        padding: Padding,
        room: float = 0.0,
    ) -> None:
        self._token_cap, self._padding = token_cap, padding
        self._width = padded_width(largest_row.width)
        seen = [[self._needed(shard, rows) for rows in self._even(shard)] for shard in shards]
        least = padding.needed(smallest, self._width)

        def planned(sample: list[Shape], most: int) -> list[Shape]:
            sample = sorted(sample)
            if sample and room:
                sample.append(_grown(_largest(sample), room, sample[len(sample) // 2]))
            groups = _groups(sample, most, padding.unit) if sample else []
            return [padding.holding([least, *group]) for group in groups]

        self.parts = planned([x for cut in seen if len(cut) > 1 for x in cut], _MOST_PART_SHAPES)
        self.accumulates = bool(self.parts)  # in the sample. If not, `parts` may never be needed.
        most = _MOST_SHAPES - 1 - len(self.parts)
        self.whole = planned([cut[0] for cut in seen if len(cut) == 1], most)
        self.parts = self.parts or self.whole[-1:] or [least]
        if largest_row.tokens > 1.25 * self.parts[-1].tokens and self.accumulates:
            self.parts.append(self.parts[-1])
        self.parts[-1] = padding.holding([self.parts[-1], largest_row])

    def cut(self, shard: Tokens) -> Cut:
        found, waiting = [], self._even(shard)
        if len(waiting) == 1 and (shape := self._fitting(self.whole, shard, waiting[0])):
            return [(waiting[0], shape)]
        while waiting:
            rows = waiting.pop()
            if shape := self._fitting(self.parts, shard, rows):
                found.append((rows, shape))
            else:
                assert len(rows) > 1
                waiting += [rows[batches.shard(shard.row_lengths[rows], n, 2)] for n in (0, 1)]
        return found

    def _even(self, shard: Tokens) -> list[np.ndarray]:
        return batches.even_micro_batches(shard.row_lengths, self._token_cap)

    def _needed(self, shard: Tokens, rows: np.ndarray) -> Shape:
        return self._padding.needed(shard.take(rows), self._width)

    def _fitting(self, shapes: Sequence[Shape], shard: Tokens, rows: np.ndarray) -> Shape | None:
        wanted = self._needed(shard, rows)
        return next((shape for shape in shapes if holds(shape, wanted)), None)


def _grown(largest: Shape, room: float, usual: Shape) -> Shape:
    """Further from the `usual` shape than `largest` is, by that share."""
    pairs = zip(largest, usual, strict=True)
    return Shape(*(size + math.ceil(room * (size - middle)) for size, middle in pairs))


def _groups(ascending: list[Shape], most: int, unit: int) -> list[list[Shape]]:
    """The fewest groups of similar size that keep the filler low."""
    sizes = np.array([_rounded(shape.tokens, unit) for shape in ascending])
    enough = (1 + _ENOUGH_FILLER) * sum(padded_width(shape.tokens) for shape in ascending)
    for count in range(1, most + 1):
        edges = sorted({0, *cheapest_cuts(sizes, sizes, count), len(sizes)})
        if np.diff(edges) @ sizes[np.array(edges[1:]) - 1] <= enough:
            break
    return [ascending[first:end] for first, end in itertools.pairwise(edges)]


class InferenceShape:
    """One shape for rows that are not known in advance. It grows, with room to spare, to fit."""

    def __init__(self, token_cap: int, row_cap: int | None, padding: Padding) -> None:
        self._token_cap, self._row_cap, self._padding = token_cap, row_cap, padding
        self.shape = Shape(0, 0, 0, 0, 0)

    def cut(self, tokens: Tokens) -> Cut:
        known, cap = self.shape, self._token_cap
        if cap <= 2 * known.tokens:  # Near enough: one more micro-batch beats compiling again.
            cap = min(cap, known.tokens)
        parts = batches.even_micro_batches(tokens.row_lengths, cap, self._row_cap)
        width = max(known.width, _rounded(int(tokens.lengths.max(initial=0)), 64))
        wanted = _largest(self._padding.needed(tokens.take(rows), width) for rows in parts)
        if not holds(known, wanted):
            roomy = Shape(
                min(_rounded(wanted.tokens, 256), max(cap, wanted.tokens)),
                wanted.sequences * 3 // 2,
                wanted.selected * 9 // 8,
                wanted.packs * 9 // 8 + 1,
                width,
            )
            repacked = known._replace(packs=known.packs * known.width // width)
            self.shape = self._padding.holding([repacked, roomy])
        return [(rows, self.shape) for rows in parts]
