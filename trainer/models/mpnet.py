"""MPNet (Song et al. 2020): RoBERTa with no token types, and a bias on attention by distance."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from trainer.models.roberta import Roberta
from trainer.nn.architecture import TransformersClasses
from trainer.nn.weight import Group, Weight

if TYPE_CHECKING:
    from trainer.machine.quiet import tf
    from trainer.nn.blocks import Blocks

_BUCKETS = 32  # transformers uses this many, whatever the config says
_FARTHEST = 128  # Keys beyond this distance share its bucket.


def bucket(distance: int) -> int:
    """The row of the bias for a key that is `distance` tokens after its query, as in T5.

    Each direction has a bucket for each distance below 8, and then two for each doubling.
    """
    far = abs(distance)
    within = far if far < 8 else min(7 + (far * far // 64).bit_length(), 15)
    return within + _BUCKETS // 2 * (distance > 0)


@dataclass(frozen=True)
class MpNet(Roberta):
    MODEL_TYPE = "mpnet"
    CLASSES = TransformersClasses.of("MPNet")
    KEYS: ClassVar[Mapping[str, str | None]] = {"type_vocab_size": None, "classifier_dropout": None}
    SUPPORTED: ClassVar[Mapping[str, tuple[Any, ...]]] = {
        **Roberta.SUPPORTED,
        "relative_attention_num_buckets": (_BUCKETS,),
    }
    PREFIX = "mpnet"
    LAYER = Roberta.LAYER._replace(
        query="attention.attn.q",
        key="attention.attn.k",
        value="attention.attn.v",
        attention_output="attention.attn.o",
        attention_norm="attention.LayerNorm",
    )
    HAS_TOKEN_TYPES = False
    HAS_SCORE_BIAS = True

    type_vocab_size: int = 1

    @property
    def _first_position(self) -> int:
        return 2

    @property
    def _bias(self) -> Weight:
        """The lowest layer reads it too, so it is frozen with the embeddings."""
        name = "mpnet.encoder.relative_attention_bias.weight"
        return Weight(name, (_BUCKETS, self.num_attention_heads), Group.ENCODER, depth=0)

    def weights(self) -> list[Weight]:
        return [*super().weights(), self._bias]

    def _attention(self, net: Blocks, qkv: tf.Tensor, number: int) -> tf.Tensor:
        rows = np.array([bucket(distance) for distance in range(-_FARTHEST, _FARTHEST + 1)])
        return net.attention.biased(qkv, number, net.embedding(self._bias, rows))
