"""From the encoder to one vector for each row, and from that to logits. All in fp32."""

from __future__ import annotations

from collections.abc import Callable

from trainer.machine.quiet import tf
from trainer.model import blocks
from trainer.model.config import POOLER
from trainer.model.encoder import Encoder


def cls_vectors(encoder: Encoder) -> tf.Tensor:
    """The last layer at [CLS], averaged over a row's windows."""
    inputs = encoder.inputs
    return _row_means(encoder.firsts(), inputs["sequence_rows"], inputs["row_windows"])


def mean_vectors(encoder: Encoder) -> tf.Tensor:
    """The mean of the last layer over a row's tokens, [CLS] and [SEP] included."""
    inputs = encoder.inputs
    return _row_means(encoder.tokens(), inputs["token_rows"], inputs["row_lengths"])


def max_vectors(encoder: Encoder) -> tf.Tensor:
    rows = tf.shape(encoder.inputs["row_lengths"])[0]
    largest = tf.math.unsorted_segment_max(encoder.tokens(), encoder.inputs["token_rows"], rows + 1)
    return largest[:-1]


def linear(encoder: Encoder, name: str, x: tf.Tensor, outputs: int) -> tf.Tensor:
    weight = encoder.parameters.add(f"{name}.weight", outputs, x.shape[-1])
    return blocks.dense(x, weight, encoder.parameters.add(f"{name}.bias", outputs), tf.float32)


def _cls(encoder: Encoder, outputs: int) -> tf.Tensor:
    pooled = tf.tanh(linear(encoder, POOLER, cls_vectors(encoder), encoder.config.hidden_size))
    return linear(encoder, "classifier", blocks.dropped(pooled, encoder.dropout.rows()), outputs)


def _mean(encoder: Encoder, outputs: int) -> tf.Tensor:
    pooled = blocks.dropped(mean_vectors(encoder), encoder.dropout.rows())
    # Not "classifier": transformers would load that and apply it to the pooler's output.
    return linear(encoder, "mean_classifier", pooled, outputs)


def _row_means(x: tf.Tensor, rows: tf.Tensor, counts: tf.Tensor) -> tf.Tensor:
    @tf.custom_gradient
    def means(x: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
        sums = tf.math.unsorted_segment_sum(x, rows, tf.shape(counts)[0] + 1)
        return sums[:-1] / counts, lambda dy: tf.gather(tf.pad(dy / counts, [[0, 1], [0, 0]]), rows)

    return tf.ensure_shape(means(x), [None, x.shape[1]])


HEADS: dict[str, Callable[[Encoder, int], tf.Tensor]] = {"cls": _cls, "mean": _mean}
POOLINGS = {"mean": mean_vectors, "cls": cls_vectors, "max": max_vectors}
