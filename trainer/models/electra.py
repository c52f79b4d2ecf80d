"""ELECTRA (Clark et al. 2020): BERT's encoder, whose embeddings may have a width of their own.

The discriminator and the generator differ only in their heads. The generator's is the masked
language model head.
"""

from __future__ import annotations

from dataclasses import dataclass

from trainer.models.bert import MaskedLm, WithClassifierDense
from trainer.nn.architecture import TransformersClasses
from trainer.nn.weight import Affine, Group, linear


@dataclass(frozen=True)
class Electra(WithClassifierDense):
    MODEL_TYPE = "electra"
    CLASSES = TransformersClasses.of("Electra")
    PREFIX = "electra"
    MODULES = ("embeddings", "embeddings_project", "encoder")
    TIED = ("generator_lm_head.weight",)
    MASKED_LM = MaskedLm(
        "generator_predictions.dense",
        "generator_predictions.LayerNorm",
        "generator_lm_head.bias",
        "gelu",
    )
    CLASSIFIER_ACTIVATION = "gelu"
    POOLER = None

    embedding_size: int = 128

    @property
    def _embedding_width(self) -> int:
        return self.embedding_size

    @property
    def _projection(self) -> Affine | None:
        if self.embedding_size == self.hidden_size:
            return None
        sizes = self.embedding_size, self.hidden_size
        return linear("electra.embeddings_project", *sizes, group=Group.ENCODER, depth=0)
