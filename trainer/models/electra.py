"""ELECTRA (Clark et al. 2020): BERT's encoder, whose embeddings may have a width of their own.

The discriminator and the generator differ only in their heads. The generator's is the masked
language model head.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from trainer.models.bert import MaskedLm, WithClassifierDense
from trainer.nn.architecture import TransformersClasses
from trainer.nn.config import Dropped
from trainer.nn.weight import Affine, Group, Weight, linear, present

if TYPE_CHECKING:
    from trainer.machine.quiet import tf
    from trainer.nn.blocks import Blocks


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
    HAS_POOLER = False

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

    def dropouts(self) -> dict[str, Dropped]:
        embeddings = Dropped(self.hidden_dropout_prob, self.embedding_size)
        return super().dropouts() | {"embeddings": embeddings}

    def weights(self) -> list[Weight]:
        return [*super().weights(), *present(self._projection)]

    def embed(self, net: Blocks, words: tf.Tensor) -> tf.Tensor:
        x = super().embed(net, words)
        return net.dense(x, self._projection, fp32=True) if self._projection else x
