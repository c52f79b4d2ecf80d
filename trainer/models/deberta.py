"""DeBERTa-v3 (He et al. 2023), which transformers calls deberta-v2.

It has BERT's layer, but no position is added to the words. Instead each distance has an embedding,
from which every layer makes a query and a key, as it does from a token.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from trainer.models.bert import Bert, MaskedLm
from trainer.nn.architecture import TransformersClasses
from trainer.nn.config import ACTIVATIONS, Dropped, unsupported
from trainer.nn.weight import Affine, Group, Weight, layer_norm, linear, present

if TYPE_CHECKING:
    from trainer.machine.quiet import tf
    from trainer.nn.blocks import Blocks

# For each key, the value that all v3 models have, and what transformers takes if it is absent.
_OF_V3: dict[str, tuple[Any, Any]] = {
    "relative_attention": (True, False),
    "pos_att_type": (["p2c", "c2p"], None),
    "share_att_key": (True, False),
    "norm_rel_ebd": ("layer_norm", "none"),
    "position_biased_input": (False, True),
}
_NEWER_MASKED_LM = MaskedLm(
    *(f"lm_predictions.lm_head.{part}" for part in ("dense", "LayerNorm", "bias"))
)


@dataclass(frozen=True)
class Deberta(Bert):
    MODEL_TYPE = "deberta-v2"
    CLASSES = TransformersClasses.of("DebertaV2")
    KEYS: ClassVar[Mapping[str, str | None]] = {
        "type_vocab_size": None,
        "classifier_dropout": "cls_dropout",
    }
    SUPPORTED: ClassVar[Mapping[str, tuple[Any, ...]]] = {
        "hidden_act": ACTIVATIONS,
        "pooler_hidden_act": ACTIVATIONS,
        "type_vocab_size": (0,),
        "conv_kernel_size": (0,),
        **{key: (value,) for key, (value, _) in _OF_V3.items()},
    }
    PREFIX = "deberta"
    RENAMES = ((r"^deberta\.pooler\.", "pooler."),)  # It belongs to the sequence classifier.
    TIED = ("cls.predictions.decoder.weight", "cls.predictions.decoder.bias")
    LAYER = Bert.LAYER._replace(
        query="attention.self.query_proj",
        key="attention.self.key_proj",
        value="attention.self.value_proj",
    )
    HAS_POSITIONS = HAS_TOKEN_TYPES = False
    HAS_SCORE_BIAS = True
    POOLER = None
    RATE_SHARE = 0.4  # 2e-5 for the base size

    type_vocab_size: int = 1
    layer_norm_eps: float = 1e-7
    position_buckets: int = -1  # The default is invalid: each v3 config has a number.
    max_relative_positions: int | None = None  # if not `max_position_embeddings`
    pooler_hidden_act: str = "gelu"
    pooler_dropout: float = 0.0
    legacy: bool = True  # whether its masked language model head has BERT's names

    @classmethod
    def from_json(cls, document: Mapping[str, Any], where: str) -> Self:
        given = {key: absent for key, (_, absent) in _OF_V3.items()} | dict(document)
        terms = given["pos_att_type"]
        if isinstance(terms, str):
            terms = [term.strip() for term in terms.lower().split("|")]
        given["pos_att_type"] = ["p2c", "c2p"] if terms == ["c2p", "p2c"] else terms
        if given.get("max_relative_positions") in (-1, 0):
            del given["max_relative_positions"]
        config = super().from_json(given, where)
        sizes = dict.fromkeys(["embedding_size", "pooler_hidden_size"], config.hidden_size)
        for key, size in (sizes | {"attention_head_size": config.head_size}).items():
            if given.get(key, size) != size:
                raise unsupported(where, key, given[key], [size])
        if not 1 < config.position_buckets // 2 < config._farthest - 1:
            raise cls.invalid(where, "position_buckets")
        return config

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {key: value for key, (value, _) in _OF_V3.items()}

    def dropouts(self) -> dict[str, Dropped]:
        rates = {"pooler": self.pooler_dropout, "classifier": self.classifier_dropout}
        return {k: Dropped(rate, self.hidden_size) for k, rate in rates.items() if rate is not None}

    @property
    def _farthest(self) -> int:
        """Keys beyond this distance share its bucket."""
        return self.max_relative_positions or self.max_position_embeddings

    def buckets(self) -> np.ndarray:
        """The row of the distances' table for each key, from the farthest before its query on.

        Half of the rows are for one distance each, and the others grow logarithmically.
        """
        count, near = self.position_buckets, self.position_buckets // 2
        behind = -np.arange(-self._farthest, self._farthest + 1)
        far = np.log(np.maximum(abs(behind), near) / near) / np.log((self._farthest - 1) / near)
        steps = np.minimum(abs(behind), near) + np.ceil(far * (near - 1)).astype(np.int64)
        return np.clip(count + np.sign(behind) * steps, 0, 2 * count - 1)

    # The weights. The lowest layer reads the distances too, so they are frozen with the embeddings.

    @property
    def _distances(self) -> Weight:
        shape = 2 * self.position_buckets, self.hidden_size
        return Weight("deberta.encoder.rel_embeddings.weight", shape, Group.ENCODER, depth=0)

    @property
    def _distance_norm(self) -> Affine:
        name = "deberta.encoder.LayerNorm"
        return layer_norm(name, self.hidden_size, group=Group.ENCODER, depth=0)

    def weights(self) -> list[Weight]:
        return [*super().weights(), self._distances, *present(self._distance_norm)]

    @property
    def _masked_lm(self) -> MaskedLm:
        return self.MASKED_LM if self.legacy else _NEWER_MASKED_LM

    # The forward pass

    def _attention(self, net: Blocks, qkv: tf.Tensor, number: int) -> tf.Tensor:
        own, rows = self._layer(number), net.attention.within_reach(self.buckets())
        x = net.norm(net.embedding(self._distances, rows), self._distance_norm, self.layer_norm_eps)
        x = net.dropout(x, net.masks.table_rows(number, rows, self._distances.shape[0]))
        return net.attention.disentangled(qkv, number, net.dense(x, own.query, own.key, own.value))

    def pool(self, net: Blocks, vectors: tf.Tensor) -> tf.Tensor:
        dense = linear("pooler.dense", self.hidden_size, self.hidden_size)
        x = net.dense(net.dropout(vectors, net.masks.pooled_rows("pooler")), dense, fp32=True)
        return net.activation(x, self.pooler_hidden_act)
