"""The layout of local attention, in which a token sees only those within `reach` of it.

Tokens are cut into tiles of queries, and each tile gets the keys that any of its queries can reach.
So the scores grow with the length, and not with its square. A short sequence is a single tile.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from trainer.machine.quiet import tf
from trainer.nn.arrays import Array, Backend, by_length, padded_width
from trainer.nn.batch import MicroBatch

_SMALLEST = 8  # queries in a full tile


class Cells(NamedTuple):
    """The queries or the keys of some tiles. [tiles, width] each."""

    tokens: Array  # Padding repeats the last.
    # A query sees the keys whose places are within reach of its own. Sequences are further apart
    # than that, and padding is at a negative place that no token reaches.
    places: Array


class Tiles(NamedTuple):
    queries: list[Cells]  # for each bucket of tiles
    keys: list[Cells]
    firsts: Array  # [tokens] each one's row for head 0 in all buckets' outputs, end to end
    strides: Array  # [tokens] the rows from there to the next head


def tiles(batch: MicroBatch, reach: int, buckets: int, heads: int) -> Tiles:
    xp = batch.xp
    if batch.shape is None:
        runs, most = batch.lengths, 2 * reach
    else:  # Tiles run across the sequences, so that the shape alone decides their number and size.
        runs, most = np.array([batch.shape.tokens]), reach

    # Each run of tokens is cut evenly into tiles.
    counts = _ceiling(runs, max(most, _SMALLEST))
    tile_runs = xp.owners(counts)
    run_first, run_length = (xp.take(each, tile_runs) for each in (xp.starts(runs), runs))
    size, run_end = _ceiling(run_length, xp.take(counts, tile_runs)), run_first + run_length
    first = run_first + xp.offsets(counts, tile_runs) * size
    end = xp.minimum(first + size, run_end)
    first_key, end_key = xp.maximum(first - reach, run_first), xp.minimum(end + reach, run_end)

    sequences = batch.per_token(batch.token_sequences, batch.filler_row)
    places = xp.arange(xp.size(sequences)) + reach * sequences

    def cells(chosen: Array, first: Array, end: Array) -> Cells:
        first, end = xp.take(first, chosen), xp.take(end, chosen)
        tokens = first[:, None] + xp.arange(_width(end - first, xp))
        real = xp.cast(tokens < end[:, None], np.int64)
        tokens = xp.minimum(tokens, end[:, None] - 1)
        return Cells(tokens, real * xp.take(places, tokens) + (real - 1) * (reach + 1))

    groups = by_length(end_key - first_key, buckets, xp)
    sizes = end - first
    widths = xp.concat([0 * group + _width(xp.take(sizes, group), xp) for group in groups])
    owners = token_tiles = xp.owners(sizes)
    if buckets > 1:
        owners = xp.argsort(xp.concat(groups))[token_tiles]
    return Tiles(
        [cells(group, first, end) for group in groups],
        [cells(group, first_key, end_key) for group in groups],
        xp.take(xp.starts(heads * widths), owners) + xp.offsets(sizes, token_tiles),
        xp.take(widths, owners),
    )


def _width(sizes: Array, xp: Backend) -> Array:
    return padded_width(xp.largest(sizes, 1))


def _ceiling(a: Array, b: Array) -> Array:
    return (a + b - 1) // b


class Bucket(NamedTuple):
    """What the local layers of a graph share, for one bucket of tiles."""

    queries: Cells
    keys: Cells
    qkv_rows: list[tf.Tensor]  # [tiles, heads, width] each: rows of the input, a head wide
    context_rows: tf.Tensor  # the same for the queries' rows of the output
    seen: tf.Tensor  # [tiles, 1, queries, keys] bool
    real: tf.Tensor  # [tiles, 1, queries, 1] bool


def bucket(queries: Cells, keys: Cells, reach: int, heads: int) -> Bucket:
    def rows(cells: Cells, in_a_token: int, part: int) -> tf.Tensor:
        offsets = np.arange(part * heads, (part + 1) * heads)[:, None]
        return in_a_token * cells.tokens[:, None, :] + offsets

    places = queries.places[:, None, :, None]
    return Bucket(
        queries,
        keys,
        [rows(cells, 3 * heads, part) for part, cells in enumerate((queries, keys, keys))],
        rows(queries, heads, 0),
        tf.abs(places - keys.places[:, None, None, :]) <= reach,
        places >= 0,
    )
