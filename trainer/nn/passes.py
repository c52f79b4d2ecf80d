"""The forward and backward pass as a plain graph, with one TensorFlow op for each operation."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from trainer.machine.quiet import tf
from trainer.nn.architecture import Architecture
from trainer.nn.batch import MicroBatch
from trainer.nn.dropout import Dropout, Tables
from trainer.nn.encoder import Encoder
from trainer.nn.fused import FusedEncoder
from trainer.nn.inputs import Feed, Inputs
from trainer.nn.parameters import Parameter, Parameters
from trainer.nn.tuning import Tuning

Head = Callable[[Encoder], tf.Tensor]
IsTrained = Callable[[Parameter], bool]


class Backward(NamedTuple):
    loss: tf.Tensor
    gradients: dict[Parameter, tf.Tensor]  # in the order that the backward pass yields them
    # [tokens, hidden] for each token's word embedding, unless those are frozen. Their table is in
    # `gradients` only if a head uses it too.
    word_gradients: tf.Tensor | None


class PlainModel:
    """Adds one pass to the current graph, over micro-batches of any shape."""

    def __init__(
        self,
        config: Architecture,
        parameters: Parameters,
        tuning: Tuning,
        sample: MicroBatch,
        tables: Tables | None = None,
    ) -> None:
        self._parameters, self._inputs = parameters, Inputs(sample)
        self._encoder = self._encoder_for(config, tuning, tables)

    def feed(self, batch: MicroBatch) -> Feed:
        return self._inputs.feed(batch)

    def forward(self, head: Head) -> tf.Tensor:
        return head(self._encoder)

    def backward(self, terms: Head, scale: tf.Tensor, is_trained: IsTrained) -> Backward:
        """The sum of the loss's `terms`, and the gradients of `scale` times that."""
        encoder = self._encoder
        loss = tf.reduce_sum(terms(encoder))
        words = encoder.words()
        table = self._parameters.holding(encoder.config.word_embeddings)
        trained = [each for each in reversed(list(self._parameters)) if is_trained(each)]
        sources = [each.value for each in trained] + [words] * is_trained(table)
        found = tf.gradients(loss, sources, scale)
        pairs = zip(trained, found, strict=False)
        gradients = {each: tf.convert_to_tensor(g) for each, g in pairs if g is not None}
        return Backward(loss, gradients, found[-1] if is_trained(table) else None)

    def _encoder_for(self, config: Architecture, tuning: Tuning, tables: Tables | None) -> Encoder:
        masks = None if tables is None else Dropout(config, tables, self._inputs, tuning.buckets)
        kind = FusedEncoder if tuning.fused else Encoder
        return kind(config, self._parameters, self._inputs, tuning, masks)
