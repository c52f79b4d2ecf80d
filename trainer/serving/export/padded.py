"""The encoder's index arrays, worked out in the graph from ordinary padded inputs."""

from __future__ import annotations

from functools import cached_property
from typing import Any

from trainer.machine.quiet import tf
from trainer.models.config import BertConfig
from trainer.nn.crf.chains import chains_in_graph
from trainer.nn.inputs import Inputs
from trainer.nn.layout import padded_width

NAMES = ("input_ids", "attention_mask", "token_type_ids")
_MASKED = -1e9


class PaddedInputs(Inputs):
    """Each public tensor equals the array of that name in `Layout`, with one sequence for each
    row and one bucket, whose sequences are not sorted. Those only training reads are left out.

    Masked tokens are dropped wherever they stand. A row with no token keeps its first, so that a
    server may fill a batch with rows of zeros.
    """

    def __init__(self, config: BertConfig) -> None:
        self.placeholders = {n: tf.compat.v1.placeholder(tf.int32, [None, None], n) for n in NAMES}
        ids, mask, types = self.placeholders.values()
        with tf.name_scope("inputs/"):
            real = tf.not_equal(mask, 0)
            empty = ~tf.reduce_any(real, axis=1, keepdims=True)
            real |= empty & tf.equal(tf.range(tf.shape(mask)[1]), 0)
            self._cells = cells = tf.where(real)
            self._heads = tf.range(config.num_attention_heads, dtype=tf.int64)
            self._head_count = config.num_attention_heads
            self._lengths = tf.reduce_sum(tf.cast(real, tf.int64), axis=1)
            self._width = padded_width(tf.maximum(tf.reduce_max(self._lengths), 1))
            self.ids = tf.cast(tf.gather_nd(ids, cells), tf.int64)
            kinds = tf.minimum(tf.gather_nd(types, cells), config.type_vocab_size - 1)
            self.types = tf.cast(kinds, tf.int64)
            self.firsts = tf.cumsum(self._lengths, exclusive=True)
            self.token_rows = cells[:, 0]
            self.positions = _numbered(self.ids) - tf.gather(self.firsts, self.token_rows)

    def __getitem__(self, name: str) -> Any:
        with tf.name_scope("inputs/"):
            return getattr(self, name)

    @cached_property
    def sequence_rows(self) -> tf.Tensor:
        return _numbered(self._lengths)

    @cached_property
    def row_windows(self) -> tf.Tensor:
        return tf.ones_like(self.row_lengths)

    @cached_property
    def row_lengths(self) -> tf.Tensor:
        return tf.cast(self._lengths, tf.float32)[:, None]

    @cached_property
    def grid(self) -> tf.Tensor:
        return self.firsts[:, None] + tf.minimum(tf.range(self._width), self._lengths[:, None] - 1)

    @cached_property
    def grid_mask(self) -> tf.Tensor:
        padding = tf.range(self._width) >= self._lengths[:, None, None]
        return tf.cast(padding, tf.float32) * _MASKED

    @cached_property
    def from_grid(self) -> tf.Tensor:
        return self.token_rows * self._width + self.positions

    @cached_property
    def scans(self) -> list[tf.Tensor]:
        forwards = tf.transpose(self.grid)[: self.scan_steps]
        return [forwards, 2 * self.firsts + self._lengths - 1 - forwards]

    @cached_property
    def from_scans(self) -> list[tf.Tensor]:
        count = tf.size(self._lengths, tf.int64)
        from_end = tf.gather(self._lengths, self.token_rows) - 1 - self.positions
        return [steps * count + self.token_rows for steps in (self.positions, from_end)]

    @cached_property
    def scan_steps(self) -> tf.Tensor:
        return tf.maximum(tf.reduce_max(self._lengths), 0)

    @cached_property
    def qkv_rows(self) -> list[tf.Tensor]:
        count = self._head_count
        offsets = tf.reshape(tf.range(3 * count, dtype=tf.int64), [3, 1, count, 1])
        return [3 * count * self.grid[:, None, :] + offsets]

    @cached_property
    def key_masks(self) -> list[tf.Tensor]:
        return [self.grid_mask[:, None]]

    @cached_property
    def from_buckets(self) -> tf.Tensor:
        first_head = self.token_rows * self._head_count * self._width + self.positions
        return first_head[:, None] + self._heads * self._width


class PaddedWords(PaddedInputs):
    """With the arrays of a tagger's words."""

    def __init__(self, config: BertConfig, features: int) -> None:
        super().__init__(config)
        placeholder = tf.compat.v1.placeholder
        self.placeholders["word_mask"] = mask = placeholder(tf.int32, [None, None], "word_mask")
        if features:
            shape = [None, None, features]
            self.placeholders["feature_ids"] = placeholder(tf.int32, shape, "feature_ids")
        with tf.name_scope("inputs/"):
            self.word_tokens = tf.where(tf.gather_nd(mask, self._cells))[:, 0]
            self.word_cells = tf.gather(self._cells, self.word_tokens)  # in the padded inputs
            rows, ones = self.word_cells[:, 0], tf.ones_like(self.word_tokens)
            self._counts = tf.math.unsorted_segment_sum(ones, rows, tf.size(self._lengths))
            self._scanned = tf.concat([self._counts, [1]], 0)
            self.word_steps = tf.reduce_max(self._scanned)

    @cached_property
    def word_types(self) -> tf.Tensor:
        return tf.gather(self.types, self.word_tokens)

    @cached_property
    def word_features(self) -> tf.Tensor:
        ids = tf.gather_nd(self.placeholders["feature_ids"], self.word_cells)
        return tf.transpose(tf.cast(ids, tf.int64))

    @cached_property
    def word_chains(self) -> list[tf.Tensor]:
        return chains_in_graph(self._counts)

    @cached_property
    def word_scans(self) -> list[tf.Tensor]:
        firsts, last = tf.cumsum(self._scanned, exclusive=True), tf.maximum(self._scanned - 1, 0)
        steps = tf.minimum(tf.range(self.word_steps)[:, None], last)
        return [firsts + steps, firsts + last - steps]

    @cached_property
    def from_word_scans(self) -> list[tf.Tensor]:
        cells = tf.where(tf.range(self.word_steps) < self._scanned[:, None])
        owners, before = tf.unstack(cells, 2, axis=1)
        after = tf.gather(self._scanned, owners) - 1 - before
        return [steps * tf.size(self._scanned, tf.int64) + owners for steps in (before, after)]


def _numbered(vector: tf.Tensor) -> tf.Tensor:
    return tf.range(tf.size(vector, tf.int64))
