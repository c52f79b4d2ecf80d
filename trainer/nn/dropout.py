"""Dropout as rows of a small table of masks, drawn statelessly from (seed, step).

A hash of the site, the row's slot in the global batch, the token's position and the head picks the
row. So masks do not depend on how the batch is cut into shards and micro-batches, and a step draws
a thousand masks where ordinary dropout draws one for each token at each site.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from trainer.machine.quiet import tf
from trainer.nn.arrays import Array, padded_width
from trainer.nn.attention import grids
from trainer.nn.batch import MicroBatch
from trainer.nn.config import Config, Dropped
from trainer.nn.hashing import mix
from trainer.nn.inputs import Inputs
from trainer.nn.ops import Mask

MASK_BITS = 10
MASKS = 2**MASK_BITS  # drawn for each step. Row number MASKS of a table drops everything.


class Tables(NamedTuple):
    """A step's masks, each [MASKS + 1, width] and already scaled; None at a rate of zero."""

    hidden: tf.Tensor | None
    attention: tf.Tensor | None
    others: Mapping[str, tf.Tensor] = {}  # for the kinds of vector that have their own dropout

    @classmethod
    def of(cls, named: Mapping[str, tf.Tensor]) -> Tables:
        others = dict(named)
        return cls(others.pop("hidden", None), others.pop("attention", None), others)

    def named(self) -> dict[str, tf.Tensor]:
        every = {"hidden": self.hidden, "attention": self.attention, **self.others}
        return {name: table for name, table in every.items() if table is not None}


def kinds(config: Config, max_length: int) -> dict[str, Dropped]:
    """The rate and width of each table, by its name."""
    hidden = Dropped(config.hidden_dropout_prob, config.hidden_size)
    attention = Dropped(config.attention_probs_dropout_prob, padded_width(max_length))
    return {"hidden": hidden, "attention": attention} | _own_kinds(config)


def _own_kinds(config: Config) -> dict[str, Dropped]:
    usual = config.hidden_dropout_prob, config.hidden_size
    return {kind: dropped for kind, dropped in config.dropouts().items() if dropped != usual}


def _uniform(seed: tf.Tensor, shape: Sequence[int]) -> tf.Tensor:
    return tf.raw_ops.StatelessRandomUniform(shape=shape, seed=seed)


def draw_tables(
    config: Config,
    seed: tf.Tensor,
    max_length: int,
    uniform: Callable[[tf.Tensor, Sequence[int]], tf.Tensor] = _uniform,
) -> Tables:
    def table(seed: tf.Tensor, rate: float, width: int) -> tf.Tensor:
        kept = uniform(seed, [MASKS, width]) >= rate
        return tf.pad(tf.where(kept, 1 / np.float32(1 - rate), 0.0), [[0, 1], [0, 0]])

    drawn = {name: dropped for name, dropped in kinds(config, max_length).items() if dropped.rate}
    return Tables.of(
        {name: table(-1 - seed if name == "attention" else seed, *drawn[name]) for name in drawn}
    )


class NoDropout:
    """The masks of evaluation and prediction: none."""

    def __init__(self, buckets: int) -> None:
        self._buckets = buckets

    def tokens(self, site: int, kind: str = "hidden") -> Mask | None:
        """For each token. An architecture numbers its sites from 0 to twice its layers.

        A `kind` that is not among the config's `dropouts` is dropped as the hidden states are.
        """
        return None

    def first_tokens(self, site: int, kind: str = "hidden") -> Mask | None:
        """The same masks, at each sequence's first token alone."""
        return None

    def head_tokens(self, kind: str = "tagger") -> Mask | None:
        return None

    def table_rows(self, site: int, rows: tf.Tensor, count: int) -> Mask | None:
        """For `rows` of a table of `count` vectors, which all sequences see alike."""
        return None

    def pooled_rows(self, kind: str = "classifier") -> Mask | None:
        """For a head that drops its input too."""
        return None

    def head_rows(self) -> Mask | None:
        return None

    def attention(self, layer: int) -> Sequence[tf.Tensor | None]:
        return [None] * self._buckets

    def cls_attention(self, layer: int, width: tf.Tensor) -> tf.Tensor | None:
        return None

    def local_attention(self, layer: int, queries: tf.Tensor, keys: tf.Tensor) -> tf.Tensor | None:
        return None

    def query_masks(self, layer: int) -> Mask | None:
        """For the fused kernel, which reads the table itself. The index is [heads, tokens]."""
        return None


class Dropout(NoDropout):
    """The masks of training. The host picks each token's row of the tables."""

    def __init__(self, config: Config, tables: Tables, inputs: Inputs, buckets: int) -> None:
        super().__init__(buckets)
        self._tables, self._inputs = tables, inputs
        self._heads, self._last_site = config.num_attention_heads, 2 * config.num_hidden_layers
        self._bucket_tables: list[tf.Tensor] = []
        self._own_kinds = _own_kinds(config)

    def tokens(self, site: int, kind: str = "hidden") -> Mask | None:
        return self._mask(site, "tokens", kind)

    def first_tokens(self, site: int, kind: str = "hidden") -> Mask | None:
        return self._mask(site, "sequences", kind)

    def head_tokens(self, kind: str = "tagger") -> Mask | None:
        return self._mask(self._last_site + 2, "tokens", kind)

    def table_rows(self, site: int, rows: tf.Tensor, count: int) -> Mask | None:
        keys = mix(~np.arange(count, dtype=np.uint64)).view(np.int64)  # No token has these.
        table = self._tables.hidden
        return None if table is None else Mask(table, tf.gather(_picked(keys, site), rows))

    def pooled_rows(self, kind: str = "classifier") -> Mask | None:
        return self._mask(self._last_site + 3, "rows", kind)

    def head_rows(self) -> Mask | None:
        return self._mask(self._last_site + 1, "rows", "classifier")

    def attention(self, layer: int) -> Sequence[tf.Tensor | None]:
        if self._tables.attention is None:
            return self._inputs(_real_queries, self._buckets)
        picks = self._inputs(_attention_picks, layer, self._heads, self._buckets)
        if not self._bucket_tables:
            self._bucket_tables = [self._cut_to(tf.shape(each)[2]) for each in picks]
        return [tf.gather(*pair) for pair in zip(self._bucket_tables, picks, strict=True)]

    def cls_attention(self, layer: int, width: tf.Tensor) -> tf.Tensor | None:
        if self._tables.attention is None:
            return None
        return tf.gather(self._cut_to(width), self._inputs(_cls_picks, layer, self._heads))

    def local_attention(self, layer: int, queries: tf.Tensor, keys: tf.Tensor) -> tf.Tensor | None:
        """Single numbers are gathered, since whole rows would be as long as the sequences."""
        if (table := self._tables.attention) is None:
            return None
        rows = tf.transpose(tf.gather(self._query_picks(layer), queries), [0, 2, 1])
        columns = tf.gather(self._inputs(_positions), keys)[:, None, None, :]
        return tf.gather(tf.reshape(table, [-1]), rows[:, :, :, None] * table.shape[1] + columns)

    def query_masks(self, layer: int) -> Mask | None:
        table = self._tables.attention
        return None if table is None else Mask(table, self._inputs(_head_picks, layer, self._heads))

    def _query_picks(self, layer: int) -> tf.Tensor:
        """[tokens, heads]"""
        return self._inputs(_token_picks, layer, self._heads)

    def _mask(self, site: int, unit: str, kind: str) -> Mask | None:
        table = self._tables.others.get(kind) if kind in self._own_kinds else self._tables.hidden
        return None if table is None else Mask(table, self._picks(site, unit))

    def _picks(self, site: int, unit: str) -> tf.Tensor:
        return self._inputs(_hidden_picks, site, unit)

    def _cut_to(self, width: tf.Tensor) -> tf.Tensor:
        return tf.slice(self._tables.attention, [0, 0], [-1, width])


def numbers(batch: MicroBatch, unit: str) -> Array:
    """A number for each of the "tokens", or for the first of the "sequences" or "rows"."""
    found = batch.get(_token_numbers).view(np.int64)
    if unit == "tokens":
        return batch.per_token(found)
    return batch.per_sequence(found[batch.starts if unit == "sequences" else batch.row_starts])


def head_numbers(heads: int) -> np.ndarray:
    """[heads, 1] what each head adds to a token's number."""
    return np.arange(1, heads + 1, dtype=np.uint64)[:, None] << 24


def _hidden_keys(batch: MicroBatch, unit: str) -> Array:
    return mix(numbers(batch, unit).view(np.uint64)).view(np.int64)


def _head_keys(batch: MicroBatch, heads: int) -> Array:
    """[heads, tokens] a scrambled key for each query."""
    return mix(batch.get(_token_numbers) + head_numbers(heads)).view(np.int64)


@functools.cache
def multiplier(site: int) -> np.int64:
    """Keys are hashed to a row of the table by multiply-shift, with this factor for each site."""
    return (mix(np.array([site], np.uint64)) | 1).view(np.int64)[0]


def _picked(keys: np.ndarray, site: int) -> np.ndarray:
    return (keys * multiplier(site) >> (64 - MASK_BITS)) & (MASKS - 1)


def _token_numbers(batch: MicroBatch) -> np.ndarray:
    """[tokens] a number for each (slot, position in the row)."""
    rows = batch.token_rows
    slots = batch.slots.astype(np.int64)[rows]
    return ((slots << 32) + batch.xp.offsets(batch.row_lengths, rows)).astype(np.uint64)


def _hidden_picks(batch: MicroBatch, site: int, unit: str) -> Array:
    return _picked(batch.get(_hidden_keys, unit), site)


def _head_picks(batch: MicroBatch, layer: int, heads: int) -> Array:
    """[heads, tokens]"""
    return _picked(batch.get(_head_keys, heads), layer)


def _attention_picks(batch: MicroBatch, layer: int, heads: int, buckets: int) -> list[Array]:
    """For each bucket, [sequences, heads, width]."""
    picks = _head_picks(batch, layer, heads)
    return [
        np.where(grid.real[:, None, :], picks[:, grid.tokens].swapaxes(0, 1), MASKS)
        for grid in batch.get(grids, buckets)
    ]


def _token_picks(batch: MicroBatch, layer: int, heads: int) -> Array:
    return _head_picks(batch, layer, heads).T


def _positions(batch: MicroBatch) -> Array:
    return batch.per_token(batch.positions)


def _cls_picks(batch: MicroBatch, layer: int, heads: int) -> Array:
    return _picked(batch.get(_head_keys, heads)[:, batch.starts].T, layer)


def _real_queries(batch: MicroBatch, buckets: int) -> list[Array]:
    return [grid.real[:, None, :, None].astype(np.float32) for grid in batch.get(grids, buckets)]
