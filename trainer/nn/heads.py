"""From the encoder to one vector for each row, and from that to logits. All in fp32."""

from __future__ import annotations

from collections.abc import Callable

from trainer.machine.quiet import tf
from trainer.models.config import POOLER
from trainer.models.encoder import Encoder
from trainer.nn import blocks, lstm
from trainer.nn.inputs import Inputs

LSTM_UNITS = 200  # each way


def cls_vectors(encoder: Encoder) -> tf.Tensor:
    """The last layer at [CLS], averaged over a row's windows."""
    inputs = encoder.inputs
    return _row_means(encoder.firsts(), inputs["sequence_rows"], inputs["row_windows"])


def mean_vectors(encoder: Encoder) -> tf.Tensor:
    """The mean of the last layer over a row's tokens, [CLS] and [SEP] included."""
    inputs = encoder.inputs
    return _row_means(encoder.tokens(), inputs["token_rows"], inputs["row_lengths"])


def max_vectors(encoder: Encoder) -> tf.Tensor:
    return _row_maxima(encoder.tokens(), encoder.inputs)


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


def _rcnn(encoder: Encoder, outputs: int) -> tf.Tensor:
    """Lai et al. 2015, "Recurrent Convolutional Neural Networks for Text Classification"."""
    features = linear(encoder, "rcnn.dense", _in_context(encoder), encoder.config.hidden_size)
    pooled = tf.nn.relu(_row_maxima(features, encoder.inputs))  # The same as ReLU, then max.
    pooled = blocks.dropped(pooled, encoder.dropout.rows())
    return linear(encoder, "rcnn.classifier", pooled, outputs)


def _rcnn_attention(encoder: Encoder, outputs: int) -> tf.Tensor:
    """Tokens are weighed by softmax(tanh(token) · u), over all of a row's windows."""
    rows, lengths = encoder.inputs["token_rows"], encoder.inputs["row_lengths"]
    x = _in_context(encoder)
    u = encoder.parameters.add("rcnn.attention.weight", 1, x.shape[1])
    scores = tf.matmul(tf.tanh(x), u, transpose_b=True)
    highest = tf.math.unsorted_segment_max(scores, rows, tf.shape(lengths)[0] + 1)
    weights = tf.exp(scores - tf.stop_gradient(tf.gather(highest, rows)))
    pooled = _row_means(weights * x, rows, lengths) / _row_means(weights, rows, lengths)
    return linear(encoder, "rcnn.attention_classifier", tf.tanh(pooled), outputs)


def _in_context(encoder: Encoder) -> tf.Tensor:
    """Each token as [state from its left, its own vector, state from its right]."""
    x = blocks.dropped(encoder.tokens(), encoder.dropout.tokens(-1))
    left, right = lstm.neighbours(encoder, "rcnn.lstm", x, LSTM_UNITS)
    return tf.ensure_shape(tf.concat([left, x, right], 1), [None, x.shape[1] + 2 * LSTM_UNITS])


def _row_maxima(x: tf.Tensor, inputs: Inputs) -> tf.Tensor:
    rows, count = inputs["token_rows"], tf.shape(inputs["row_lengths"])[0] + 1

    @tf.custom_gradient
    def maxima(x: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
        largest = tf.math.unsorted_segment_max(x, rows, count)

        def backward(dy: tf.Tensor) -> tf.Tensor:
            won = tf.cast(tf.equal(x, tf.gather(largest, rows)), tf.float32)
            ties = tf.maximum(tf.math.unsorted_segment_sum(won, rows, count), 1)
            return won * tf.gather(tf.pad(dy, [[0, 1], [0, 0]]) / ties, rows)

        return largest[:-1], backward

    return tf.ensure_shape(maxima(x), [None, x.shape[1]])


def _row_means(x: tf.Tensor, rows: tf.Tensor, counts: tf.Tensor) -> tf.Tensor:
    @tf.custom_gradient
    def means(x: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
        sums = tf.math.unsorted_segment_sum(x, rows, tf.shape(counts)[0] + 1)
        return sums[:-1] / counts, lambda dy: tf.gather(tf.pad(dy / counts, [[0, 1], [0, 0]]), rows)

    return tf.ensure_shape(means(x), [None, x.shape[1]])


HEADS: dict[str, Callable[[Encoder, int], tf.Tensor]] = {
    "cls": _cls,
    "mean": _mean,
    "rcnn": _rcnn,
    "rcnn-att": _rcnn_attention,
}
POOLINGS = {"mean": mean_vectors, "cls": cls_vectors, "max": max_vectors}
