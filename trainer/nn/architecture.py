"""What the trainer needs from an encoder architecture. `models/` has one subclass for each.

A subclass is a frozen dataclass of the model's config. It builds its forward pass from the blocks
that it is given, so that reading a config does not import TensorFlow.
"""

from __future__ import annotations

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

from trainer.errors import UsageError
from trainer.nn.config import Config
from trainer.nn.weight import Weight

if TYPE_CHECKING:
    from trainer.machine.quiet import tf
    from trainer.nn.blocks import Blocks


class TransformersClasses(NamedTuple):
    """The classes of transformers that load a saved model, by its head."""

    encoder: str
    sequence_classifier: str
    token_classifier: str
    masked_lm: str


class Architecture(Config, ABC):
    MODEL_TYPE: ClassVar[str]  # as in config.json
    CLASSES: ClassVar[TransformersClasses]

    # The config

    @classmethod
    @abstractmethod
    def from_json(cls, document: Mapping[str, Any], where: str) -> Self:
        """Read a config.json, refusing one that would be computed differently here."""

    def to_json(self) -> dict[str, Any]:
        return {"model_type": self.MODEL_TYPE, **dataclasses.asdict(self)}

    # The weights. They are saved under the names that transformers gives them.

    @property
    @abstractmethod
    def word_embeddings(self) -> Weight:
        """[vocab_size, hidden_size]"""

    @abstractmethod
    def weights(self) -> list[Weight]:
        """All that a pretrained model must have."""

    def optional_weights(self) -> list[Weight]:
        """Those that stay with a model that has them, whether or not its head uses them."""
        return []

    @abstractmethod
    def weight_name(self, name_in_file: str) -> str | None:
        """Our name for a weight in a file; None for one that this config has no use for."""

    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {weight.name: weight.shape for weight in self.weights()}

    # The forward pass. Hidden states are [tokens, hidden_size], with no padding.

    @abstractmethod
    def embed(self, net: Blocks, words: tf.Tensor) -> tf.Tensor:
        """The first layer's input, from each token's word embedding."""

    @abstractmethod
    def layer(self, net: Blocks, number: int, x: tf.Tensor) -> tf.Tensor:
        """The output of layer `number`, counted from 0."""

    def last_layer_at_cls(self, net: Blocks, x: tf.Tensor) -> tf.Tensor:
        """The last layer's output at each sequence's first token. Override it to skip the rest."""
        return net.first_tokens(self.layer(net, self.num_hidden_layers - 1, x))

    @abstractmethod
    def pool(self, net: Blocks, cls_vectors: tf.Tensor) -> tf.Tensor:
        """What the model's own sequence classifier does before its dropout and output layer."""

    @abstractmethod
    def masked_lm_logits(self, net: Blocks, x: tf.Tensor) -> tf.Tensor:
        """[len(x), vocab_size], by the model's own masked language model head."""


def unsupported(where: str, key: str, value: Any, allowed: Iterable[Any]) -> UsageError:
    """The error for a config that this code would compute differently from the model's authors."""
    return UsageError(
        f"{where} has {key} {value!r}, and the trainer runs only "
        f"{' or '.join(map(repr, allowed))}. Choose a BERT, such as "
        "--model google-bert/bert-base-uncased."
    )
