"""ModernBERT (Warner et al. 2024).

Its layers normalise their input, have rotary positions and a gated feed-forward block, and most of
them attend only to nearby tokens.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

from trainer.nn.architecture import Architecture, OutputLayers, TransformersClasses
from trainer.nn.config import ACTIVATIONS, Dropped, unsupported
from trainer.nn.weight import Affine, Group, Weight, bias, layer_norm, linear, present

if TYPE_CHECKING:
    from trainer.machine.quiet import tf
    from trainer.nn.blocks import Blocks

_GLOBAL, _LOCAL = "full_attention", "sliding_attention"
_THETAS = {_GLOBAL: "global_rope_theta", _LOCAL: "local_rope_theta"}


class _Layer(NamedTuple):
    attention_norm: Affine | None  # The first layer's input is already normalised.
    qkv: Affine
    attention_output: Affine
    mlp_norm: Affine
    intermediate: Affine
    output: Affine
    final_norm: Affine | None  # in the last layer


@dataclass(frozen=True)
class ModernBert(Architecture):
    MODEL_TYPE = "modernbert"
    CLASSES = TransformersClasses.of("ModernBert")
    OUTPUT_LAYERS = OutputLayers(question_answering="classifier")
    KEYS: ClassVar[Mapping[str, str | None]] = {
        "hidden_dropout_prob": "embedding_dropout",
        "attention_probs_dropout_prob": "attention_dropout",
        "type_vocab_size": None,
    }
    SUPPORTED: ClassVar[Mapping[str, tuple[Any, ...]]] = {
        "hidden_activation": ACTIVATIONS,
        "classifier_activation": ACTIVATIONS,
        "classifier_pooling": ("cls", "mean"),
        "rope_scaling": (None,),
    }
    PREFIX = "model"
    MODULES = ("embeddings", "layers", "final_norm")
    TIED = ("decoder.weight",)

    vocab_size: int
    hidden_size: int
    num_hidden_layers: int
    num_attention_heads: int
    intermediate_size: int
    layer_types: tuple[str, ...]
    max_position_embeddings: int = 8192
    type_vocab_size: int = 1
    local_attention: int = 128  # A local layer sees half as many tokens on either side.
    global_rope_theta: float = 160_000.0
    local_rope_theta: float = 10_000.0
    hidden_activation: str = "gelu"
    classifier_activation: str = "gelu"
    classifier_pooling: str = "cls"
    norm_eps: float = 1e-5
    norm_bias: bool = False
    attention_bias: bool = False
    mlp_bias: bool = False
    classifier_bias: bool = False
    decoder_bias: bool = True
    hidden_dropout_prob: float = 0.0
    attention_probs_dropout_prob: float = 0.0
    mlp_dropout: float = 0.0
    classifier_dropout: float = 0.0
    initializer_range: float = 0.02

    # The config. Version 5 of transformers spells the layers' types and thetas otherwise than 4.

    @classmethod
    def from_json(cls, document: Mapping[str, Any], where: str) -> Self:
        try:
            spelled = {"layer_types": _layer_types(document, where), **_thetas(document, where)}
        except (AttributeError, KeyError, TypeError, ZeroDivisionError):
            raise cls.invalid(where, "num_hidden_layers, layer_types or rope_parameters") from None
        config = super().from_json({**document, **spelled}, where)
        if len(config.layer_types) != config.num_hidden_layers:
            raise cls.invalid(where, "layer_types")
        return config

    def to_json(self) -> dict[str, Any]:
        """Both versions of transformers read this."""
        count = self.num_hidden_layers
        types = self.layer_types[:count]  # --layers may have cut the others
        periods = [n for n in range(1, count + 1) if _alternating(count, n) == types]
        period = {"global_attn_every_n_layers": periods[0]} if periods else {}
        return super().to_json() | {"layer_types": list(types)} | period

    def dropouts(self) -> dict[str, Dropped]:
        head = Dropped(self.classifier_dropout, self.hidden_size)
        return {
            "attended": Dropped(self.attention_probs_dropout_prob, self.hidden_size),
            "mlp": Dropped(self.mlp_dropout, self.intermediate_size),
            "classifier": head,
            "tagger": head,
        }

    # The weights

    @property
    def word_embeddings(self) -> Weight:
        name, shape = "model.embeddings.tok_embeddings.weight", (self.vocab_size, self.hidden_size)
        return Weight(name, shape, Group.ENCODER, depth=0)

    def weights(self) -> list[Weight]:
        parts = (part for number in range(self.num_hidden_layers) for part in self._layer(number))
        return [self.word_embeddings, *present(self._embedding_norm, *parts)]

    def optional_weights(self) -> list[Weight]:
        return present(*self._head_weights)

    def _norm(self, name: str, **declared: Any) -> Affine:
        norm = layer_norm(name, self.hidden_size, group=Group.ENCODER, **declared)
        return norm.with_bias(self.norm_bias)

    @property
    def _embedding_norm(self) -> Affine:
        return self._norm("model.embeddings.norm", depth=0)

    def _layer(self, number: int) -> _Layer:
        name, hidden, inner = f"model.layers.{number}", self.hidden_size, self.intermediate_size
        dense = functools.partial(linear, group=Group.ENCODER, depth=number + 1)
        norm = functools.partial(self._norm, depth=number + 1)
        return _Layer(
            norm(f"{name}.attn_norm") if number else None,
            dense(f"{name}.attn.Wqkv", hidden, 3 * hidden).with_bias(self.attention_bias),
            dense(f"{name}.attn.Wo", hidden, hidden).with_bias(self.attention_bias),
            norm(f"{name}.mlp_norm"),
            dense(f"{name}.mlp.Wi", hidden, 2 * inner).with_bias(self.mlp_bias),
            dense(f"{name}.mlp.Wo", inner, hidden).with_bias(self.mlp_bias),
            norm("model.final_norm") if number == self.num_hidden_layers - 1 else None,
        )

    @property
    def _head_weights(self) -> tuple[Affine, Affine]:
        hidden, what = self.hidden_size, "prediction head"
        dense = linear("head.dense", hidden, hidden, group=Group.ENCODER, pretrained_as=what)
        return dense.with_bias(self.classifier_bias), self._norm("head.norm", pretrained_as=what)

    # The forward pass. Dropout site 0 is the embeddings, and 2n + 1 and 2n + 2 are in layer n.

    def embed(self, net: Blocks, words: tf.Tensor) -> tf.Tensor:
        x = net.norm(words, self._embedding_norm, self.norm_eps)
        return net.dropout(x, net.masks.tokens(0))

    def layer(self, net: Blocks, number: int, x: tf.Tensor) -> tf.Tensor:
        return self._layer_output(net, number, x, at_cls=False)

    def last_layer_at_cls(self, net: Blocks, x: tf.Tensor) -> tf.Tensor:
        return self._layer_output(net, self.num_hidden_layers - 1, x, at_cls=True)

    def _layer_output(self, net: Blocks, number: int, x: tf.Tensor, at_cls: bool) -> tf.Tensor:
        def normed(x: tf.Tensor, norm: Affine | None) -> tf.Tensor:
            return net.norm(x, norm, self.norm_eps) if norm else x

        own, masks = self._layer(number), net.masks.tokens
        context = self._attention(net, net.dense(normed(x, own.attention_norm), own.qkv), number)
        if at_cls:
            x, context, masks = (
                net.first_tokens(x),
                net.first_tokens(context),
                net.masks.first_tokens,
            )
        dense = functools.partial(net.dense, fp32=at_cls)
        x = net.add(x, dense(context, own.attention_output), masks(2 * number + 1, "attended"))
        inner = net.gated(dense(normed(x, own.mlp_norm), own.intermediate), self.hidden_activation)
        inner = net.dropout(inner, masks(2 * number + 2, "mlp"))
        return normed(net.add(x, dense(inner, own.output)), own.final_norm)

    def _attention(self, net: Blocks, qkv: tf.Tensor, number: int) -> tf.Tensor:
        if self.layer_types[number] == _GLOBAL:
            return net.attention(net.attention.rotate(qkv, self.global_rope_theta), number)
        qkv = net.attention.rotate(qkv, self.local_rope_theta)
        return net.attention.local(qkv, number, self.local_attention // 2)

    # The heads. All of them begin with the same pretrained block.

    @property
    def pooling(self) -> str:
        return self.classifier_pooling

    def pool(self, net: Blocks, vectors: tf.Tensor) -> tf.Tensor:
        return self._head(net, vectors, fp32=True)

    def before_tagger(self, net: Blocks, x: tf.Tensor) -> tf.Tensor:
        return super().before_tagger(net, self._head(net, x))

    before_answer = before_tagger

    def masked_lm_logits(self, net: Blocks, x: tf.Tensor) -> tf.Tensor:
        shift = bias("decoder.bias", self.vocab_size, pretrained_as="mlm head")
        tied = Affine(self.word_embeddings, shift).with_bias(self.decoder_bias)
        return net.dense(self._head(net, x), tied)

    def _head(self, net: Blocks, x: tf.Tensor, fp32: bool = False) -> tf.Tensor:
        dense, norm = self._head_weights
        x = net.activation(net.dense(x, dense, fp32=fp32), self.classifier_activation)
        return net.norm(x, norm, self.norm_eps)


def _alternating(layers: int, period: int) -> tuple[str, ...]:
    return tuple(_LOCAL if number % period else _GLOBAL for number in range(layers))


def _layer_types(document: Mapping[str, Any], where: str) -> tuple[str, ...]:
    period = document.get("global_attn_every_n_layers", 3)
    types = document.get("layer_types") or _alternating(document["num_hidden_layers"], period)
    for each in types:
        if each not in _THETAS:
            raise unsupported(where, "layer_types", each, _THETAS)
    return tuple(types)


def _thetas(document: Mapping[str, Any], where: str) -> dict[str, Any]:
    """By version 4's keys, the thetas that `document` gives in another way."""
    found = {}
    if document.get(_THETAS[_LOCAL], 0) is None:
        found[_THETAS[_LOCAL]] = document.get(_THETAS[_GLOBAL], ModernBert.global_rope_theta)
    for kind, rope in (document.get("rope_parameters") or {}).items():
        if (scaling := rope.get("rope_type", "default")) != "default":
            raise unsupported(where, "rope_type", scaling, ["default"])
        if "rope_theta" in rope:
            found[_THETAS[kind]] = rope["rope_theta"]
    return found
