"""A start logit and an end logit for each token, and their loss (Devlin et al. 2019)."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from trainer.machine.quiet import tf
from trainer.nn import ops
from trainer.nn.arrays import Array
from trainer.nn.batch import MicroBatch
from trainer.nn.encoder import Encoder
from trainer.nn.heads import output_layer


class _Windows(NamedTuple):
    of_token: Array  # [tokens] Filler belongs to one window past the last.
    lengths: Array  # [windows]
    terms: Array  # [words] the token of each term of the loss


def _windows(batch: MicroBatch) -> _Windows:
    return _Windows(
        batch.per_token(batch.token_sequences, batch.filler_row),
        batch.per_sequence(batch.lengths),
        batch.per_selected(np.arange(len(batch.tokens.ids))),
    )


def _offsets(batch: MicroBatch) -> Array:
    """float32 holds every offset exactly, since a record has under 2**24 characters."""
    return batch.per_token(batch.xp.cast(batch.words.features, np.float32))


def loss(encoder: Encoder, targets: tf.Tensor) -> tf.Tensor:
    """[tokens, 2] terms that sum to each window's cross-entropy of its start and of its end."""
    logits, windows = _logits(encoder), encoder.inputs(_windows)
    owners, count = windows.of_token, tf.size(windows.lengths) + 1
    highest = tf.math.unsorted_segment_max(logits, owners, count)
    shifted = logits - tf.stop_gradient(tf.gather(highest, owners))
    sums = tf.math.unsorted_segment_sum(tf.exp(shifted), owners, count)
    return ops.lookup(tf.math.log(ops.lookup(sums, owners)) - shifted, windows.terms) * targets


def logits_and_offsets(encoder: Encoder) -> tf.Tensor:
    """[tokens, 4] The offsets go along, so that a row's output is all that decoding needs."""
    return tf.concat([_logits(encoder), encoder.inputs(_offsets)], 1)


def _logits(encoder: Encoder) -> tf.Tensor:
    config = encoder.config
    x = config.before_answer(encoder, encoder.tokens())
    return output_layer(encoder, config.OUTPUT_LAYERS.question_answering, x, 2)
