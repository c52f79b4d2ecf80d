"""Heads that give logits for each row, in fp32."""

from __future__ import annotations

from collections.abc import Callable

from trainer.machine.quiet import tf
from trainer.nn import lstm, pooling
from trainer.nn.encoder import Encoder
from trainer.nn.weight import Start, Weight, linear

LSTM_UNITS = 200  # in each direction


def output_layer(encoder: Encoder, name: str, x: tf.Tensor, outputs: int) -> tf.Tensor:
    """A head's last dense layer. Its bias starts at the task's `output_bias`, if it has one."""
    layer = linear(name, x.shape[-1], outputs, Start.PRIOR, is_output=True)
    return encoder.dense(x, layer, fp32=True)


def _cls(encoder: Encoder, outputs: int) -> tf.Tensor:
    """The model's own sequence classifier."""
    config = encoder.config
    pooled = config.pool(encoder, pooling.POOLINGS[config.pooling](encoder))
    pooled = encoder.dropout(pooled, encoder.masks.head_rows())
    return output_layer(encoder, config.OUTPUT_LAYERS.sequence_classifier, pooled, outputs)


def _mean(encoder: Encoder, outputs: int) -> tf.Tensor:
    pooled = encoder.dropout(pooling.mean_vectors(encoder), encoder.masks.head_rows())
    # Not "classifier": transformers would load that and apply it to the pooler's output.
    return output_layer(encoder, "mean_classifier", pooled, outputs)


def _rcnn(encoder: Encoder, outputs: int) -> tf.Tensor:
    """Lai et al. 2015, "Recurrent Convolutional Neural Networks for Text Classification"."""
    x = _in_context(encoder)
    x = encoder.dense(x, linear("rcnn.dense", x.shape[1], encoder.config.hidden_size), fp32=True)
    pooled = tf.nn.relu(pooling.maxima(x, encoder.inputs(pooling.row_tokens)))  # = ReLU, then max
    pooled = encoder.dropout(pooled, encoder.masks.head_rows())
    return output_layer(encoder, "rcnn.classifier", pooled, outputs)


def _rcnn_attention(encoder: Encoder, outputs: int) -> tf.Tensor:
    """Tokens are weighted by softmax(tanh(token) · u), over all of a row's windows."""
    members, x = encoder.inputs(pooling.row_tokens), _in_context(encoder)
    u = encoder.weight(Weight("rcnn.attention.weight", (1, x.shape[1])))
    scores = tf.matmul(tf.tanh(x), u, transpose_b=True)
    highest = tf.math.unsorted_segment_max(scores, members.rows, tf.shape(members.counts)[0] + 1)
    weights = tf.exp(scores - tf.stop_gradient(tf.gather(highest, members.rows)))
    pooled = pooling.means(weights * x, members) / pooling.means(weights, members)
    return output_layer(encoder, "rcnn.attention_classifier", tf.tanh(pooled), outputs)


def _in_context(encoder: Encoder) -> tf.Tensor:
    """Each token as [state from its left, its own vector, state from its right]."""
    x = encoder.dropout(encoder.tokens(), encoder.masks.head_tokens())
    left, right = lstm.neighbours(encoder, "rcnn.lstm", x, LSTM_UNITS)
    return tf.ensure_shape(tf.concat([left, x, right], 1), [None, x.shape[1] + 2 * LSTM_UNITS])


HEADS: dict[str, Callable[[Encoder, int], tf.Tensor]] = {
    "cls": _cls,
    "mean": _mean,
    "rcnn": _rcnn,
    "rcnn-att": _rcnn_attention,
}
