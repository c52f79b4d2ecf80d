"""RoBERTa (Liu et al. 2019) and XLM-RoBERTa (Conneau et al. 2020).

BERT's encoder, with positions that count from just after the id of the padding token.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from trainer.models.bert import MaskedLm, WithClassifierDense
from trainer.nn.architecture import TransformersClasses


@dataclass(frozen=True)
class Roberta(WithClassifierDense):
    MODEL_TYPE = "roberta"
    CLASSES = TransformersClasses.of("Roberta")
    PREFIX = "roberta"
    TIED = ("lm_head.decoder.weight", "lm_head.decoder.bias")
    MASKED_LM = MaskedLm("lm_head.dense", "lm_head.layer_norm", "lm_head.bias", "gelu")

    @classmethod
    def from_json(cls, document: Mapping[str, Any], where: str) -> Self:
        config = super().from_json(document, where)
        if document.get("pad_token_id", 1) not in range(config.max_position_embeddings - 1):
            raise cls.invalid(where, "pad_token_id")
        return config

    @property
    def _first_position(self) -> int:
        return self.kept.get("pad_token_id", 1) + 1


@dataclass(frozen=True)
class XlmRoberta(Roberta):
    MODEL_TYPE = "xlm-roberta"
    CLASSES = TransformersClasses.of("XLMRoberta")
