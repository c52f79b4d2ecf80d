"""From the encoder to each word's scores for every column of tags, and from those to tags."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from trainer.machine.quiet import tf
from trainer.nn import lstm, ops
from trainer.nn.arrays import Array
from trainer.nn.batch import MicroBatch
from trainer.nn.crf.head import over_words
from trainer.nn.encoder import Encoder
from trainer.nn.heads import LSTM_UNITS, output_layer
from trainer.nn.weight import Weight, bias
from trainer.tasks.tag import schemes
from trainer.tasks.tag.tagging import Tagging

FEATURE_WIDTH = 32
# Adam moves each weight by about the learning rate, which suits BERT's. Transitions and features
# must reach whole units in as many steps, so their weights are stored this much smaller.
_GAIN = 10.0
_MASKED = -1e9


class _Words(NamedTuple):
    """A row's words are one sentence, however many windows it has."""

    tokens: Array  # [words] the token at which each is read
    features: Array  # [words, features]


def _words(batch: MicroBatch) -> _Words:
    xp, words = batch.xp, batch.words
    tokens = xp.take(batch.row_starts, xp.owners(words.counts)) + words.places
    return _Words(batch.per_selected(tokens), batch.per_selected(xp.cast(words.features, np.int64)))


def true_tags(encoder: Encoder, tagging: Tagging) -> tf.Tensor:
    """[words, columns] Evaluation feeds them as more columns, after the words' features."""
    tags = encoder.inputs(_words).features[:, len(tagging.features) :]
    return tf.ensure_shape(tags, [None, len(tagging.columns)])


def word_vectors(encoder: Encoder, tagging: Tagging, lstm_depth: int = 0) -> tf.Tensor:
    """[words, width] the last layer at each word, its features, and the states of any LSTMs."""
    words = encoder.inputs(_words)
    tokens = encoder.config.before_tagger(encoder, encoder.tokens())
    parts = [_gathered(tokens, words.tokens)]
    for at, column in enumerate(tagging.features):
        ids = words.features[:, at]
        parts.append(_embedded(encoder, f"tagger.feature.{at}", len(column.values), ids))
    if lstm_depth and tagging.roles:
        types = tf.gather(encoder.ids.types, words.tokens)
        parts.append(_embedded(encoder, "tagger.predicate", 1, types))
    x = tf.concat(parts, 1)
    return tf.concat([x, *lstm.stack(encoder, "tagger.lstm", x, LSTM_UNITS, lstm_depth)], 1)


class Softmax:
    """Tags each word independently of its neighbours' tags."""

    def __init__(self, encoder: Encoder, x: tf.Tensor, tagging: Tagging, name: str) -> None:
        counts = np.array([len(column.values) for column in tagging.columns])
        unused = np.arange(counts.max()) >= counts[:, None]
        self._logits = _emissions(encoder, name, x, tagging) + np.float32(_MASKED) * unused

    def loss(self, tags: tf.Tensor) -> tf.Tensor:
        truth = tf.one_hot(tags, self._logits.shape[2])
        return -tf.nn.log_softmax(self._logits) * truth

    def word_losses(self, tags: tf.Tensor) -> tf.Tensor:
        """[words, columns]"""
        return tf.reduce_sum(self.loss(tags), 2)

    def best(self) -> tuple[tf.Tensor, tf.Tensor]:
        """[words, columns] tags, and their probabilities."""
        return tf.argmax(self._logits, 2), tf.reduce_max(tf.nn.softmax(self._logits), 2)


class Chain:
    """A CRF for each column, over whole sentences, however many windows they have."""

    def __init__(
        self, encoder: Encoder, x: tf.Tensor, tagging: Tagging, device: str | None
    ) -> None:
        self._columns = tagging.columns
        emissions = _emissions(encoder, "tagger.emissions", x, tagging)
        heads, tags = emissions.shape[1:]
        shapes = {
            "transitions": (heads, tags, tags),
            "starts": (heads, tags),
            "ends": (heads, tags),
        }
        transitions, starts, ends = (
            _GAIN * encoder.weight(bias(f"tagger.{name}.bias", *shape))
            for name, shape in shapes.items()
        )
        counts = [len(column.values) for column in self._columns]
        self._crf = over_words(encoder, [emissions, transitions, starts, ends], counts, device)

    def loss(self, tags: tf.Tensor) -> tf.Tensor:
        return self._crf.terms(tags)

    def word_losses(self, tags: tf.Tensor) -> tf.Tensor:
        return self._crf.word_losses(tags)

    def best(self) -> tuple[tf.Tensor, tf.Tensor]:
        path = self._crf.decode([schemes.allowed(c.values, c.scheme) for c in self._columns])
        return path, tf.gather(self._crf.marginals(), path, batch_dims=2)


def _emissions(encoder: Encoder, name: str, x: tf.Tensor, tagging: Tagging) -> tf.Tensor:
    """[words, columns, the most tags of any], by one matmul."""
    heads, tags = len(tagging.columns), max(len(column.values) for column in tagging.columns)
    return tf.reshape(output_layer(encoder, name, x, heads * tags), [-1, heads, tags])


def _embedded(encoder: Encoder, name: str, values: int, ids: tf.Tensor) -> tf.Tensor:
    """Ids count from 1. Id 0, a value that training never met, gives zeros."""
    table = encoder.weight(Weight(f"{name}.weight", (values, FEATURE_WIDTH)))
    return _gathered(tf.pad(_GAIN * table, [[1, 0], [0, 0]]), ids)


def _gathered(table: tf.Tensor, index: tf.Tensor) -> tf.Tensor:
    return tf.ensure_shape(ops.lookup(table, index), [None, table.shape[1]])
