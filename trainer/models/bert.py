"""BERT (Devlin et al. 2019): its config, the names of its weights, and its forward pass.

The encoders that keep BERT's layer are subclasses, which state only how they differ.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, TypeVar

from trainer.nn.architecture import Architecture, TransformersClasses
from trainer.nn.config import ACTIVATIONS, Dropped
from trainer.nn.weight import Affine, Group, Weight, bias, layer_norm, linear, present

if TYPE_CHECKING:
    from trainer.machine.quiet import tf
    from trainer.nn.blocks import Blocks
    from trainer.nn.ops import Mask

T = TypeVar("T")


class Layer(NamedTuple, Generic[T]):
    """The parts of a layer: their names, or their weights."""

    query: T
    key: T
    value: T
    attention_output: T
    attention_norm: T
    intermediate: T
    output: T
    output_norm: T


class MaskedLm(NamedTuple):
    """The names of the parts of a masked language model head."""

    dense: str
    norm: str
    bias: str
    activation: str | None = None  # if it is not that of the layers


@dataclass(frozen=True)
class Bert(Architecture):
    MODEL_TYPE = "bert"
    CLASSES = TransformersClasses.of("Bert")
    SUPPORTED: ClassVar[Mapping[str, tuple[Any, ...]]] = {
        "hidden_act": ACTIVATIONS,
        "position_embedding_type": ("absolute",),
    }
    PREFIX = "bert"
    MODULES: ClassVar[tuple[str, ...]] = ("embeddings", "encoder")
    RENAMES: ClassVar[tuple[tuple[str, str], ...]] = (
        (r"LayerNorm\.gamma$", "LayerNorm.weight"),
        (r"LayerNorm\.beta$", "LayerNorm.bias"),
        # Google's names
        (r"\.layer_(\d+)\.", r".layer.\1."),
        (r"\.kernel$", ".weight"),
        (r"_embeddings$", "_embeddings.weight"),
        (r"predictions\.output_bias$", "predictions.bias"),
    )
    LAYERS: ClassVar[str] = "encoder.layer"
    LAYER: ClassVar[Layer[str]] = Layer(
        "attention.self.query",
        "attention.self.key",
        "attention.self.value",
        "attention.output.dense",
        "attention.output.LayerNorm",
        "intermediate.dense",
        "output.dense",
        "output.LayerNorm",
    )
    MASKED_LM: ClassVar[MaskedLm] = MaskedLm(
        "cls.predictions.transform.dense",
        "cls.predictions.transform.LayerNorm",
        "cls.predictions.bias",
    )
    POOLER: ClassVar[str | None] = "pooler.dense"
    HAS_POSITIONS: ClassVar[bool] = True
    HAS_TOKEN_TYPES: ClassVar[bool] = True

    vocab_size: int
    hidden_size: int
    num_hidden_layers: int
    num_attention_heads: int
    intermediate_size: int
    max_position_embeddings: int = 512
    type_vocab_size: int = 2
    hidden_act: str = "gelu"
    hidden_dropout_prob: float = 0.1
    attention_probs_dropout_prob: float = 0.1
    layer_norm_eps: float = 1e-12
    initializer_range: float = 0.02
    classifier_dropout: float | None = None

    def dropouts(self) -> dict[str, Dropped]:
        embeddings = {"embeddings": Dropped(self.hidden_dropout_prob, self._embedding_width)}
        if self.classifier_dropout is None:
            return embeddings
        own = Dropped(self.classifier_dropout, self.hidden_size)
        return embeddings | {"classifier": own, "tagger": own}

    @property
    def max_length(self) -> int:
        return self.max_position_embeddings - self._first_position

    @property
    def _first_position(self) -> int:
        """The row of the position embeddings for a sequence's first token."""
        return 0

    @property
    def _embedding_width(self) -> int:
        return self.hidden_size

    # The weights

    @property
    def word_embeddings(self) -> Weight:
        return self._table("word", self.vocab_size)

    def weights(self) -> list[Weight]:
        layers = dict.fromkeys(map(self._layer, range(self.num_hidden_layers)))  # Some are shared.
        parts = [self._embedding_norm, *(part for layer in layers for part in layer)]
        tables = [self._positions] * self.HAS_POSITIONS + [self._types] * self.HAS_TOKEN_TYPES
        return [self.word_embeddings, *tables, *present(*parts, self._projection)]

    def optional_weights(self) -> list[Weight]:
        return present(self._pooler) if self.POOLER else []

    def _table(self, kind: str, rows: int) -> Weight:
        name = f"{self.PREFIX}.embeddings.{kind}_embeddings.weight"
        return Weight(name, (rows, self._embedding_width), Group.ENCODER, depth=0)

    @property
    def _positions(self) -> Weight:
        return self._table("position", self.max_position_embeddings)

    @property
    def _types(self) -> Weight:
        return self._table("token_type", self.type_vocab_size)

    @property
    def _embedding_norm(self) -> Affine:
        name = f"{self.PREFIX}.embeddings.LayerNorm"
        return layer_norm(name, self._embedding_width, group=Group.ENCODER, depth=0)

    @property
    def _projection(self) -> Affine | None:
        """From the embeddings' width to the layers'."""
        return None

    def _layer(self, number: int) -> Layer[Affine]:
        return self._stored_layer(number, depth=number + 1)

    def _stored_layer(self, number: int, depth: int) -> Layer[Affine]:
        name = Layer(*(f"{self.PREFIX}.{self.LAYERS}.{number}.{part}" for part in self.LAYER))
        hidden = self.hidden_size
        dense = functools.partial(linear, group=Group.ENCODER, depth=depth)
        norm = functools.partial(layer_norm, group=Group.ENCODER, depth=depth)
        return Layer(
            dense(name.query, hidden, hidden),
            dense(name.key, hidden, hidden),
            dense(name.value, hidden, hidden),
            dense(name.attention_output, hidden, hidden),
            norm(name.attention_norm, hidden),
            dense(name.intermediate, hidden, self.intermediate_size),
            dense(name.output, self.intermediate_size, hidden),
            norm(name.output_norm, hidden),
        )

    @property
    def _pooler(self) -> Affine:
        name, hidden = f"{self.PREFIX}.{self.POOLER}", self.hidden_size
        return linear(name, hidden, hidden, group=Group.ENCODER, pretrained_as="pooler")

    @property
    def _masked_lm(self) -> MaskedLm:
        return self.MASKED_LM

    # The forward pass. Dropout site 0 is the embeddings, and 2n + 1 and 2n + 2 are in layer n.

    def embed(self, net: Blocks, words: tf.Tensor) -> tf.Tensor:
        x, positions, first = words, net.ids.positions, self._first_position
        if self.HAS_POSITIONS:
            x += net.embedding(self._positions, positions + first if first else positions)
        if self.HAS_TOKEN_TYPES:
            x += net.embedding(self._types, net.ids.types)
        x = net.norm(x, self._embedding_norm, self.layer_norm_eps)
        x = net.dropout(x, net.masks.tokens(0, "embeddings"))
        return net.dense(x, self._projection, fp32=True) if self._projection else x

    def layer(self, net: Blocks, number: int, x: tf.Tensor) -> tf.Tensor:
        own = self._layer(number)
        context = self._attention(net, net.dense(x, own.query, own.key, own.value), number)
        mask = net.masks.tokens
        masks = mask(2 * number + 1, "attended"), mask(2 * number + 2, "output")
        return self._after_attention(net, own, x, context, masks, fp32=False)

    def last_layer_at_cls(self, net: Blocks, x: tf.Tensor) -> tf.Tensor:
        number = self.num_hidden_layers - 1
        own, first = self._layer(number), net.first_tokens(x)
        if net.attention.HAS_CLS_SHORT_CUT and not self.HAS_SCORE_BIAS:
            query = net.dense(first, own.query, fp32=True)
            key, value, value_bias = map(net.weight, (own.key.weight, *present(own.value)))
            context = net.attention.from_cls(x, query, key, value, value_bias, number)
        else:
            qkv = net.dense(x, own.query, own.key, own.value)
            context = net.first_tokens(self._attention(net, qkv, number))
        mask = net.masks.first_tokens
        masks = mask(2 * number + 1, "attended"), mask(2 * number + 2, "output")
        return self._after_attention(net, own, first, context, masks, fp32=True)

    def _attention(self, net: Blocks, qkv: tf.Tensor, number: int) -> tf.Tensor:
        return net.attention(qkv, number)

    def _after_attention(
        self,
        net: Blocks,
        own: Layer[Affine],
        x: tf.Tensor,
        context: tf.Tensor,
        masks: tuple[Mask | None, Mask | None],
        fp32: bool,
    ) -> tf.Tensor:
        attended = net.dense(context, own.attention_output, fp32=fp32)
        x = net.norm(attended, own.attention_norm, self.layer_norm_eps, masks[0], residual=x)
        inner = net.activation(net.dense(x, own.intermediate, fp32=fp32), self.hidden_act)
        outer = net.dense(inner, own.output, fp32=fp32)
        return net.norm(outer, own.output_norm, self.layer_norm_eps, masks[1], residual=x)

    def pool(self, net: Blocks, vectors: tf.Tensor) -> tf.Tensor:
        return net.tanh(net.dense(vectors, self._pooler, fp32=True))

    def masked_lm_logits(self, net: Blocks, x: tf.Tensor) -> tf.Tensor:
        head, width = self._masked_lm, self._embedding_width
        brought: dict[str, Any] = {"pretrained_as": "mlm head"}
        x = net.dense(x, linear(head.dense, self.hidden_size, width, **brought), fp32=True)
        x = net.activation(x, head.activation or self.hidden_act)
        x = net.norm(x, layer_norm(head.norm, width, **brought), self.layer_norm_eps)
        tied = Affine(self.word_embeddings, bias(head.bias, self.vocab_size, **brought))
        return net.dense(x, tied)


@dataclass(frozen=True)
class WithClassifierDense(Bert):
    """BERT with a dense layer in its sequence classifier, which does not use the pooler."""

    OUTPUT_LAYERS = Bert.OUTPUT_LAYERS._replace(sequence_classifier="classifier.out_proj")
    CLASSIFIER_ACTIVATION: ClassVar[str] = "tanh"

    def pool(self, net: Blocks, vectors: tf.Tensor) -> tf.Tensor:
        dense = linear("classifier.dense", self.hidden_size, self.hidden_size)
        x = net.dense(net.dropout(vectors, net.masks.pooled_rows()), dense, fp32=True)
        name = self.CLASSIFIER_ACTIVATION
        return net.tanh(x) if name == "tanh" else net.activation(x, name)
