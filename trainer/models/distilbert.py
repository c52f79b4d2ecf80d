"""DistilBERT (Sanh et al. 2019): BERT's layers under other names, with no token types."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from trainer.models.bert import Bert, Layer, MaskedLm
from trainer.nn.architecture import TransformersClasses
from trainer.nn.config import ACTIVATIONS, Dropped
from trainer.nn.weight import linear

if TYPE_CHECKING:
    from trainer.machine.quiet import tf
    from trainer.nn.blocks import Blocks


@dataclass(frozen=True)
class DistilBert(Bert):
    MODEL_TYPE = "distilbert"
    CLASSES = TransformersClasses.of("DistilBert")
    KEYS: ClassVar[Mapping[str, str | None]] = {
        "hidden_size": "dim",
        "num_hidden_layers": "n_layers",
        "num_attention_heads": "n_heads",
        "intermediate_size": "hidden_dim",
        "hidden_act": "activation",
        "hidden_dropout_prob": "dropout",
        "attention_probs_dropout_prob": "attention_dropout",
        "type_vocab_size": None,
        "layer_norm_eps": None,
        "classifier_dropout": None,
    }
    SUPPORTED: ClassVar[Mapping[str, tuple[Any, ...]]] = {"activation": ACTIVATIONS}
    PREFIX = "distilbert"
    MODULES = ("embeddings", "transformer")
    TIED = ("vocab_projector.weight",)
    LAYERS = "transformer.layer"
    LAYER = Layer(
        "attention.q_lin",
        "attention.k_lin",
        "attention.v_lin",
        "attention.out_lin",
        "sa_layer_norm",
        "ffn.lin1",
        "ffn.lin2",
        "output_layer_norm",
    )
    MASKED_LM = MaskedLm("vocab_transform", "vocab_layer_norm", "vocab_projector.bias")
    POOLER = None
    HAS_TOKEN_TYPES = False

    type_vocab_size: int = 1
    seq_classif_dropout: float = 0.2
    qa_dropout: float = 0.1

    def dropouts(self) -> dict[str, Dropped]:
        rates = {"attended": 0.0, "classifier": self.seq_classif_dropout, "answer": self.qa_dropout}
        return {kind: Dropped(rate, self.hidden_size) for kind, rate in rates.items()}

    def pool(self, net: Blocks, vectors: tf.Tensor) -> tf.Tensor:
        dense = linear("pre_classifier", self.hidden_size, self.hidden_size)
        return net.activation(net.dense(vectors, dense, fp32=True), "relu")

    def before_answer(self, net: Blocks, x: tf.Tensor) -> tf.Tensor:
        return net.dropout(x, net.masks.head_tokens("answer"))
