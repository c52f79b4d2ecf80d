"""One forward pass of an encoder, as a head sees it. No dense layer ever sees padding."""

from __future__ import annotations

from trainer.machine.quiet import tf
from trainer.nn.architecture import Architecture
from trainer.nn.attention import Attention
from trainer.nn.blocks import Blocks
from trainer.nn.dropout import NoDropout
from trainer.nn.inputs import Inputs
from trainer.nn.parameters import WeightSource
from trainer.nn.tuning import Tuning


class Encoder(Blocks):
    """A head asks for `tokens()` or for the cheaper `cls_tokens()`, and adds its own blocks."""

    def __init__(
        self,
        config: Architecture,
        parameters: WeightSource,
        inputs: Inputs,
        tuning: Tuning,
        masks: NoDropout | None = None,
    ) -> None:
        self.config, self.parameters, self.inputs, self.tuning = config, parameters, inputs, tuning
        self.masks, self.type_vocab_size = (
            masks or NoDropout(tuning.buckets),
            config.type_vocab_size,
        )
        self.attention = self._attention()
        self._states: dict[int, tf.Tensor] = {}
        self._words: tf.Tensor | None = None

    def words(self) -> tf.Tensor:
        """[tokens, width] each token's word embedding. Gradients stop here, short of the table."""
        if self._words is None:
            table = self.weight(self.config.word_embeddings)
            self._words = tf.stop_gradient(tf.gather(table, self.ids.words))
        return self._words

    def tokens(self) -> tf.Tensor:
        """[tokens, hidden] the last layer's output."""
        return self._after(self.config.num_hidden_layers)

    def cls_tokens(self) -> tf.Tensor:
        """[sequences, hidden] the last layer's output at [CLS]."""
        layers = self.config.num_hidden_layers
        if layers in self._states:
            return self.first_tokens(self._states[layers])
        x = self._after(layers - 1)
        with tf.name_scope(f"layer_{layers - 1}"):
            return self.config.last_layer_at_cls(self, x)

    def _attention(self) -> Attention:
        return Attention(self.config, self.tuning.buckets, self.inputs, self.masks)

    def _after(self, layers: int) -> tf.Tensor:
        if layers not in self._states:
            below = self._after(layers - 1) if layers else self.words()
            with tf.name_scope(f"layer_{layers - 1}" if layers else "embeddings"):
                self._states[layers] = (
                    self.config.layer(self, layers - 1, below)
                    if layers
                    else self.config.embed(self, below)
                )
        return self._states[layers]
