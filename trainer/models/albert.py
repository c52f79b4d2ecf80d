"""ALBERT (Lan et al. 2020): one BERT layer that is applied many times, on narrow embeddings."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from trainer.errors import UsageError
from trainer.models.bert import Bert, Layer, MaskedLm
from trainer.nn.architecture import TransformersClasses
from trainer.nn.config import Dropped
from trainer.nn.weight import Affine, Group, linear


@dataclass(frozen=True)
class Albert(Bert):
    MODEL_TYPE = "albert"
    CLASSES = TransformersClasses.of("Albert")
    KEYS: ClassVar[Mapping[str, str | None]] = {"classifier_dropout": "classifier_dropout_prob"}
    SUPPORTED: ClassVar[Mapping[str, tuple[Any, ...]]] = {
        **Bert.SUPPORTED,
        "num_hidden_groups": (1,),
        "inner_group_num": (1,),
    }
    PREFIX = "albert"
    TIED = ("predictions.decoder.weight", "predictions.decoder.bias")
    LAYERS = "encoder.albert_layer_groups.0.albert_layers"
    LAYER = Layer(
        "attention.query",
        "attention.key",
        "attention.value",
        "attention.dense",
        "attention.LayerNorm",
        "ffn",
        "ffn_output",
        "full_layer_layer_norm",
    )
    MASKED_LM = MaskedLm("predictions.dense", "predictions.LayerNorm", "predictions.bias")
    POOLER = "pooler"
    RATE_SHARE = 0.4  # 2e-5 for the base size. Each update moves all of its layers alike.

    embedding_size: int = 128
    hidden_act: str = "gelu_new"
    hidden_dropout_prob: float = 0.0
    attention_probs_dropout_prob: float = 0.0
    classifier_dropout: float | None = 0.1

    def dropouts(self) -> dict[str, Dropped]:
        return super().dropouts() | {"output": Dropped(0.0, self.hidden_size)}

    def check_frozen(self, layers: int | None) -> None:
        if layers not in (None, 0, count := self.num_hidden_layers):
            raise UsageError(
                f"--freeze-layers {layers} does not suit ALBERT, whose {count} layers share their "
                f"weights. Use 0 to freeze the embeddings alone, or {count} for the whole encoder."
            )

    @property
    def _embedding_width(self) -> int:
        return self.embedding_size

    @property
    def _projection(self) -> Affine:
        name = "albert.encoder.embedding_hidden_mapping_in"
        return linear(name, self.embedding_size, self.hidden_size, group=Group.ENCODER, depth=0)

    def _layer(self, number: int) -> Layer[Affine]:
        """For --layer-decay and --freeze-layers, the shared weights count as the top layer's."""
        layer = self._stored_layer(0, depth=self.num_hidden_layers)
        matrix, bias = layer.output
        return layer._replace(output=Affine(replace(matrix, fits_int8=False), bias))
