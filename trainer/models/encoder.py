"""BERT's encoder on one [tokens, hidden] matrix: no dense layer ever sees padding."""

from __future__ import annotations

from trainer.machine.quiet import tf
from trainer.models.config import WORDS, BertConfig, layer_name
from trainer.nn import blocks
from trainer.nn.attention import Attention
from trainer.nn.dropout import Dropout, NoDropout
from trainer.nn.inputs import Inputs
from trainer.nn.parameters import Parameters
from trainer.nn.tuning import Tuning

DTYPES = {"fp32": tf.float32, "bf16": tf.bfloat16, "fp16": tf.float16}


class Encoder:
    """Builds one forward pass. A head asks for `tokens()` or for the cheaper `firsts()`.

    `words` replaces the word embeddings with just the rows that `inputs["ids"]` refer to.
    """

    def __init__(
        self,
        config: BertConfig,
        parameters: Parameters,
        inputs: Inputs,
        tuning: Tuning,
        dropout: Dropout | None = None,
        words: tf.Tensor | None = None,
    ) -> None:
        self.config, self.parameters, self.inputs = config, parameters, inputs
        self.dropout = dropout or NoDropout(inputs)
        self.dtype, self._xla = DTYPES[tuning.precision], tuning.xla
        self._words = parameters.get(WORDS) if words is None else words
        self._attention = Attention(config, inputs)

    def tokens(self, layers: int | None = None) -> tf.Tensor:
        """[tokens, hidden] after all layers, or after the first `layers`."""
        x = self._embed()
        for number in range(self.config.num_hidden_layers if layers is None else layers):
            name = layer_name(number)
            with tf.name_scope(f"layer_{number}"):
                projections = (f"{name}.attention.self.{x}" for x in ("query", "key", "value"))
                qkv = self._dense(x, *projections)
                context = self._attention.everywhere(qkv, self.dropout.attention(number))
                draws = [self.dropout.tokens(2 * number + site) for site in (1, 2)]
                x = self._finish(name, x, context, draws, self.dtype, self._xla)
        return x

    def firsts(self) -> tf.Tensor:
        """[sequences, hidden] at [CLS]. The last layer computes those rows alone, in fp32."""
        last = self.config.num_hidden_layers - 1
        x, name, get = self.tokens(last), layer_name(last), self.parameters.get
        with tf.name_scope(f"layer_{last}"):
            first, own = blocks.lookup(x, self.inputs["firsts"]), f"{name}.attention.self"
            context = self._attention.from_first(
                x,
                self._dense(first, f"{own}.query", dtype=tf.float32),
                get(f"{own}.key.weight"),
                get(f"{own}.value.weight"),
                get(f"{own}.value.bias"),
                self.dropout.first_attention(),
            )
            draws = [self.dropout.firsts(site) for site in (0, 1)]
            return self._finish(name, first, context, draws, tf.float32, xla=False)

    def _embed(self) -> tf.Tensor:
        get, inputs = self.parameters.get, self.inputs
        with tf.name_scope("embeddings"):
            parts = [
                blocks.lookup(self._words, inputs["ids"]),
                blocks.lookup(
                    get("bert.embeddings.position_embeddings.weight"), inputs["positions"]
                ),
                blocks.lookup(get("bert.embeddings.token_type_embeddings.weight"), inputs["types"]),
            ]
            x = self._norm("bert.embeddings", tf.add_n(parts), None, None, self._xla)
            return blocks.dropped(x, self.dropout.tokens(0))

    def _finish(
        self,
        name: str,
        x: tf.Tensor,
        context: tf.Tensor,
        draws: list[blocks.Draw | None],
        dtype: tf.DType,
        xla: bool,
    ) -> tf.Tensor:
        """All of a layer that follows attention."""
        attended = self._dense(context, f"{name}.attention.output.dense", dtype=dtype)
        x = self._norm(f"{name}.attention.output", attended, draws[0], x, xla)
        inner = self._dense(x, f"{name}.intermediate.dense", dtype=dtype)
        inner = blocks.activation(inner, self.config.hidden_act, xla)
        outer = self._dense(inner, f"{name}.output.dense", dtype=dtype)
        return self._norm(f"{name}.output", outer, draws[1], x, xla)

    def _dense(self, x: tf.Tensor, *names: str, dtype: tf.DType | None = None) -> tf.Tensor:
        weight = self.parameters.get(*(f"{name}.weight" for name in names))
        bias = self.parameters.get(*(f"{name}.bias" for name in names))
        return blocks.dense(x, weight, bias, dtype or self.dtype)

    def _norm(
        self,
        name: str,
        x: tf.Tensor,
        draw: blocks.Draw | None,
        residual: tf.Tensor | None,
        xla: bool,
    ) -> tf.Tensor:
        gain, bias = (self.parameters.get(f"{name}.LayerNorm.{x}") for x in ("weight", "bias"))
        epsilon = self.config.layer_norm_eps
        return blocks.norm(x, gain, bias, epsilon, draw=draw, residual=residual, xla=xla)
