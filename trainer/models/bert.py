"""BERT (Devlin et al. 2019): its config, the names of its weights, and its forward pass."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from trainer.errors import UsageError
from trainer.nn.architecture import Architecture, TransformersClasses, unsupported
from trainer.nn.weight import Affine, Group, Weight, bias, layer_norm, linear

if TYPE_CHECKING:
    from trainer.machine.quiet import tf
    from trainer.nn.blocks import Blocks

_SUPPORTED: dict[str, tuple[Any, ...]] = {
    "hidden_act": ("gelu", "gelu_new", "gelu_pytorch_tanh", "relu"),
    "position_embedding_type": ("absolute",),
    "is_decoder": (False,),
}
_RENAMES = (
    (r"^(?=embeddings\.|encoder\.|pooler\.)", "bert."),  # saved without a head
    (r"LayerNorm\.gamma$", "LayerNorm.weight"),
    (r"LayerNorm\.beta$", "LayerNorm.bias"),
    # Google's names
    (r"\.layer_(\d+)\.", r".layer.\1."),
    (r"\.kernel$", ".weight"),
    (r"_embeddings$", "_embeddings.weight"),
    (r"predictions\.output_bias$", "predictions.bias"),
)


class _Layer(NamedTuple):
    query: Affine
    key: Affine
    value: Affine
    attention_output: Affine
    attention_norm: Affine
    intermediate: Affine
    output: Affine
    output_norm: Affine


@dataclass(frozen=True)
class Bert(Architecture):
    MODEL_TYPE = "bert"
    CLASSES = TransformersClasses(
        "BertModel",
        "BertForSequenceClassification",
        "BertForTokenClassification",
        "BertForMaskedLM",
    )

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

    @classmethod
    def from_json(cls, document: Mapping[str, Any], where: str) -> Bert:
        for key, allowed in _SUPPORTED.items():
            if document.get(key, allowed[0]) not in allowed:
                raise unsupported(where, key, document[key], allowed)
        values = {}
        for field in dataclasses.fields(cls):
            value = values[field.name] = document.get(field.name, field.default)
            kinds = {"int": (int,), "float": (int, float), "str": (str,)}[str(field.type)]
            if not isinstance(value, kinds) or (field.type == "int" and value < 1):  # type: ignore[operator]
                raise UsageError(
                    f"{where} is not a BERT config: {field.name} is missing or invalid"
                )
        if values["hidden_size"] % values["num_attention_heads"]:
            raise UsageError(f"{where}: hidden_size is not a multiple of num_attention_heads")
        return cls(**values)

    # The weights

    @property
    def word_embeddings(self) -> Weight:
        return self._table("word", self.vocab_size)

    def weights(self) -> list[Weight]:
        layers = map(self._layer, range(self.num_hidden_layers))
        in_layers = [weight for layer in layers for affine in layer for weight in affine]
        return [self.word_embeddings, *self._tables, *self._embedding_norm, *in_layers]

    def optional_weights(self) -> list[Weight]:
        return list(self._pooler)

    def weight_name(self, name_in_file: str) -> str | None:
        name = name_in_file
        for pattern, replacement in _RENAMES:
            name = re.sub(pattern, replacement, name)
        in_encoder = name.startswith(("bert.encoder.", "bert.embeddings."))
        return None if in_encoder and name not in self._names else name

    @functools.cached_property
    def _names(self) -> set[str]:
        return set(self.shapes())

    def _table(self, kind: str, rows: int) -> Weight:
        name = f"bert.embeddings.{kind}_embeddings.weight"
        return Weight(name, (rows, self.hidden_size), Group.ENCODER, depth=0)

    @property
    def _tables(self) -> tuple[Weight, Weight]:
        return (
            self._table("position", self.max_position_embeddings),
            self._table("token_type", self.type_vocab_size),
        )

    @property
    def _embedding_norm(self) -> Affine:
        name = "bert.embeddings.LayerNorm"
        return layer_norm(name, self.hidden_size, group=Group.ENCODER, depth=0)

    def _layer(self, number: int) -> _Layer:
        name, hidden = f"bert.encoder.layer.{number}", self.hidden_size
        dense = functools.partial(linear, group=Group.ENCODER, depth=number + 1)
        norm = functools.partial(layer_norm, group=Group.ENCODER, depth=number + 1)
        return _Layer(
            dense(f"{name}.attention.self.query", hidden, hidden),
            dense(f"{name}.attention.self.key", hidden, hidden),
            dense(f"{name}.attention.self.value", hidden, hidden),
            dense(f"{name}.attention.output.dense", hidden, hidden),
            norm(f"{name}.attention.output.LayerNorm", hidden),
            dense(f"{name}.intermediate.dense", hidden, self.intermediate_size),
            dense(f"{name}.output.dense", self.intermediate_size, hidden),
            norm(f"{name}.output.LayerNorm", hidden),
        )

    @property
    def _pooler(self) -> Affine:
        name, hidden = "bert.pooler.dense", self.hidden_size
        return linear(name, hidden, hidden, group=Group.ENCODER, pretrained_as="pooler")

    # The forward pass. Dropout site 0 is the embeddings, and 2n + 1 and 2n + 2 are in layer n.

    def embed(self, net: Blocks, words: tf.Tensor) -> tf.Tensor:
        positions, types = self._tables
        x = (
            words
            + net.embedding(positions, net.ids.positions)
            + net.embedding(types, net.ids.types)
        )
        x = net.norm(x, self._embedding_norm, self.layer_norm_eps)
        return net.dropout(x, net.masks.tokens(0))

    def layer(self, net: Blocks, number: int, x: tf.Tensor) -> tf.Tensor:
        own = self._layer(number)
        context = net.attention(net.dense(x, own.query, own.key, own.value), number)
        masks = [net.masks.tokens(2 * number + site) for site in (1, 2)]
        return self._after_attention(net, own, x, context, masks, fp32=False)

    def last_layer_at_cls(self, net: Blocks, x: tf.Tensor) -> tf.Tensor:
        """These rows are few, so they are computed in fp32."""
        number = self.num_hidden_layers - 1
        own, first = self._layer(number), net.first_tokens(x)
        query = net.dense(first, own.query, fp32=True)
        key, value, value_bias = map(net.weight, (own.key.weight, *own.value))
        context = net.attention.from_cls(x, query, key, value, value_bias, number)
        masks = [net.masks.first_tokens(2 * number + site) for site in (1, 2)]
        return self._after_attention(net, own, first, context, masks, fp32=True)

    def _after_attention(
        self, net: Blocks, own: _Layer, x: tf.Tensor, context: tf.Tensor, masks: Any, fp32: bool
    ) -> tf.Tensor:
        attended = net.dense(context, own.attention_output, fp32=fp32)
        x = net.norm(attended, own.attention_norm, self.layer_norm_eps, masks[0], residual=x)
        inner = net.activation(net.dense(x, own.intermediate, fp32=fp32), self.hidden_act)
        outer = net.dense(inner, own.output, fp32=fp32)
        return net.norm(outer, own.output_norm, self.layer_norm_eps, masks[1], residual=x)

    def pool(self, net: Blocks, cls_vectors: tf.Tensor) -> tf.Tensor:
        return net.tanh(net.dense(cls_vectors, self._pooler, fp32=True))

    def masked_lm_logits(self, net: Blocks, x: tf.Tensor) -> tf.Tensor:
        name, hidden = "cls.predictions", self.hidden_size
        brought: dict[str, Any] = {"pretrained_as": "mlm head"}
        x = net.dense(x, linear(f"{name}.transform.dense", hidden, hidden, **brought), fp32=True)
        norm = layer_norm(f"{name}.transform.LayerNorm", hidden, **brought)
        x = net.norm(net.activation(x, self.hidden_act), norm, self.layer_norm_eps)
        tied = Affine(self.word_embeddings, bias(f"{name}.bias", self.vocab_size, **brought))
        return net.dense(x, tied)
