"""A BERT's architecture, under the names that its `config.json` uses."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from trainer.errors import UsageError

ACTIVATIONS = ("gelu", "gelu_new", "gelu_pytorch_tanh", "relu")
WORDS = "bert.embeddings.word_embeddings.weight"
POOLER = "bert.pooler.dense"


@dataclass(frozen=True)
class BertConfig:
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

    @property
    def head_size(self) -> int:
        return self.hidden_size // self.num_attention_heads

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Every weight of the encoder, by its Hugging Face name. Matrices are [out, in]."""
        hidden, inner = self.hidden_size, self.intermediate_size
        shapes: dict[str, tuple[int, ...]] = {
            WORDS: (self.vocab_size, hidden),
            "bert.embeddings.position_embeddings.weight": (self.max_position_embeddings, hidden),
            "bert.embeddings.token_type_embeddings.weight": (self.type_vocab_size, hidden),
        }
        modules: dict[str, tuple[int, ...]] = {"bert.embeddings.LayerNorm": (hidden,)}
        for number in range(self.num_hidden_layers):
            layer = layer_name(number)
            modules |= {
                f"{layer}.attention.self.query": (hidden, hidden),
                f"{layer}.attention.self.key": (hidden, hidden),
                f"{layer}.attention.self.value": (hidden, hidden),
                f"{layer}.attention.output.dense": (hidden, hidden),
                f"{layer}.attention.output.LayerNorm": (hidden,),
                f"{layer}.intermediate.dense": (inner, hidden),
                f"{layer}.output.dense": (hidden, inner),
                f"{layer}.output.LayerNorm": (hidden,),
            }
        for module, shape in modules.items():
            shapes |= {f"{module}.weight": shape, f"{module}.bias": shape[:1]}
        return shapes

    def first_layers(self, count: int | None) -> BertConfig:
        if count is not None and count > self.num_hidden_layers:
            raise UsageError(
                f"--layers {count} is more than the model's {self.num_hidden_layers} layers"
            )
        return dataclasses.replace(self, num_hidden_layers=count or self.num_hidden_layers)

    def with_dropout(self, rate: float | None) -> BertConfig:
        if rate is None:
            return self
        return dataclasses.replace(
            self, hidden_dropout_prob=rate, attention_probs_dropout_prob=rate
        )

    def check_length(self, max_length: int) -> None:
        if max_length > self.max_position_embeddings:
            raise UsageError(
                f"--max-length {max_length} is beyond the model's {self.max_position_embeddings} "
                f"positions. Use --max-length {self.max_position_embeddings} or less, with "
                "--window-overlap to cover longer texts."
            )

    def to_json(self) -> dict[str, Any]:
        return {"model_type": "bert", **dataclasses.asdict(self)}


def layer_name(number: int) -> str:
    return f"bert.encoder.layer.{number}"


def parse(document: Mapping[str, Any], where: str) -> BertConfig:
    """Read a config, refusing any that this encoder would compute differently from its authors."""
    supported: dict[str, tuple[Any, ...]] = {
        "model_type": ("bert",),
        "hidden_act": ACTIVATIONS,
        "position_embedding_type": ("absolute",),
        "is_decoder": (False,),
    }
    for key, allowed in supported.items():
        if document.get(key, allowed[0]) not in allowed:
            raise UsageError(
                f"{where} has {key} {document[key]!r}, and the trainer runs only "
                f"{' or '.join(map(repr, allowed))}. Choose a BERT, such as "
                "--model google-bert/bert-base-uncased."
            )
    values = {}
    for field in dataclasses.fields(BertConfig):
        value = values[field.name] = document.get(field.name, field.default)
        kinds = {"int": (int,), "float": (int, float), "str": (str,)}[str(field.type)]
        if not isinstance(value, kinds) or (field.type == "int" and value < 1):  # type: ignore[operator]
            raise UsageError(f"{where} is not a BERT config: {field.name} is missing or invalid")
    if values["hidden_size"] % values["num_attention_heads"]:
        raise UsageError(f"{where}: hidden_size is not a multiple of num_attention_heads")
    return BertConfig(**values)
