"""The masks of `nn/dropout.py`, drawn and picked inside a program."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from trainer.machine.quiet import tf
from trainer.nn import dropout
from trainer.nn.compiled.attention import packs
from trainer.nn.config import Config
from trainer.nn.hashing import mix
from trainer.nn.inputs import Inputs
from trainer.nn.ops import Mask

_PHILOX, _FIRST_KEY = 1, 0x02461E29_3EC8F720


def uniform(seed: tf.Tensor, shape: Sequence[int]) -> tf.Tensor:
    """The numbers of TensorFlow's `StatelessRandomUniform`, which gives others under XLA.

    Philox turns the seed into a key and a counter, and each word's low 23 bits make a float.
    """

    def words(
        size: Sequence[int], key: tf.Tensor, counter: tf.Tensor, dtype: tf.DType
    ) -> tf.Tensor:
        return tf.raw_ops.StatelessRandomUniformFullIntV2(
            shape=size, key=key, counter=counter, alg=_PHILOX, dtype=dtype
        )

    counter = tf.bitcast(tf.cast(seed, tf.int64), tf.uint64)
    mixed = words([2], tf.constant([_FIRST_KEY], tf.uint64), counter, tf.uint64)
    drawn = words(shape, mixed[:1], mixed * np.array([0, 1], np.uint64), tf.uint32)
    return tf.cast(tf.bitwise.bitwise_and(drawn, 2**23 - 1), tf.float32) * 2.0**-23


class Site(NamedTuple):
    """A mask as a kernel takes it."""

    table: tf.Tensor
    rate: float
    picks: tf.Tensor  # int32, for all sites: one kernel computes them for the whole step
    number: int  # this site's row of `picks`


class ProgramDropout(dropout.Dropout):
    """The host sends one number for each token, and the hashing is done here."""

    def __init__(self, config: Config, tables: dropout.Tables, inputs: Inputs) -> None:
        super().__init__(config, tables, inputs, buckets=1)
        rates = dropout.kinds(config, 1)
        self._rates = {table: rates[name].rate for name, table in tables.named().items()}
        self._layers = config.num_hidden_layers
        self._hidden_picks: dict[str, tf.Tensor] = {}
        self._sites: dict[tf.Tensor, tuple[str, int]] = {}  # by a mask's index

    def site(self, mask: Mask) -> Site:
        unit, number = self._sites[mask.index]
        return Site(mask.table, self._rates[mask.table], self._hidden_picks[unit], number)

    def attention_site(self, layer: int) -> Site | None:
        table = self._tables.attention
        return None if table is None else Site(table, self._rates[table], self._head_picks, layer)

    def attention(self, layer: int) -> Sequence[tf.Tensor | None]:
        if (table := self._tables.attention) is None:
            return [None]
        layout = self._inputs(packs)
        rows = tf.transpose(tf.gather(self._head_picks[layer], layout.tokens, axis=1), [1, 0, 2])
        columns = tf.range(tf.shape(layout.positions)[1])
        # Each query's mask starts under the first key of its own sequence. What falls under other
        # sequences is multiplied by zero.
        firsts = rows * table.shape[1] + (layout.positions - columns)[:, None, :]
        index = tf.clip_by_value(firsts[:, :, :, None] + columns, 0, table.shape.num_elements() - 1)
        return [tf.gather(tf.reshape(table, [-1]), index)]

    def _picks(self, site: int, unit: str) -> tf.Tensor:
        if unit not in self._hidden_picks:
            self._hidden_picks[unit] = _picked(self._numbers(unit), self._last_site + 4)
        index = self._hidden_picks[unit][site]
        self._sites[index] = unit, site
        return index

    def _query_picks(self, layer: int) -> tf.Tensor:
        return tf.cast(tf.transpose(self._head_picks[layer]), tf.int64)

    @functools.cached_property
    def _head_picks(self) -> tf.Tensor:
        """[layers, heads, tokens]"""
        return _picked(self._numbers("tokens") + dropout.head_numbers(self._heads), self._layers)

    def _numbers(self, unit: str) -> tf.Tensor:
        return tf.bitcast(self._inputs(dropout.numbers, unit), tf.uint64)


def _picked(numbers: tf.Tensor, sites: int) -> tf.Tensor:
    """For each of the first `sites`, the row of the table for each of `numbers`."""
    shift = tf.bitwise.right_shift
    factors = np.array([dropout.multiplier(site) for site in range(sites)]).view(np.uint64)
    product = mix(numbers, shift) * factors.reshape(-1, *[1] * numbers.shape.rank)
    return tf.cast(shift(product, 64 - dropout.MASK_BITS), tf.int32)
