"""What the trainer needs from an encoder architecture. `models/` has one subclass for each.

A subclass is a frozen dataclass of the model's config. It builds its forward pass from the blocks
that it is given, so that reading a config does not import TensorFlow.
"""

from __future__ import annotations

import functools
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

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
    question_answering: str

    @classmethod
    def of(cls, name: str) -> TransformersClasses:
        heads = ("SequenceClassification", "TokenClassification", "MaskedLM", "QuestionAnswering")
        return cls(f"{name}Model", *(f"{name}For{head}" for head in heads))


class OutputLayers(NamedTuple):
    """What those classes call their last dense layer. A token classifier's is "classifier"."""

    sequence_classifier: str = "classifier"
    question_answering: str = "qa_outputs"


@dataclass(frozen=True)
class Architecture(Config, ABC):
    CLASSES: ClassVar[TransformersClasses]
    OUTPUT_LAYERS: ClassVar[OutputLayers] = OutputLayers()
    PREFIX: ClassVar[str]  # of the encoder's weights, in a model that has a head
    MODULES: ClassVar[tuple[str, ...]]  # what follows the prefix, in the names of `weights`
    RENAMES: ClassVar[tuple[tuple[str, str], ...]] = ()  # other spellings, as regular expressions
    TIED: ClassVar[tuple[str, ...]] = ()  # names under which a file may repeat a weight
    RATE_SHARE: ClassVar[float] = 1.0  # of the learning rate that suits a BERT of its size

    kept: Mapping[str, Any] = field(default_factory=dict, kw_only=True, compare=False, repr=False)

    # The weights. They are saved under the names that transformers gives them.

    @property
    @abstractmethod
    def word_embeddings(self) -> Weight:
        """[vocab_size, width], where the width need not be `hidden_size`."""

    @abstractmethod
    def weights(self) -> list[Weight]:
        """All that a pretrained model must have."""

    def optional_weights(self) -> list[Weight]:
        """Those that stay with a model that has them, whether or not its head uses them."""
        return []

    def weight_name(self, name_in_file: str) -> str | None:
        """Our name for a weight in a file; None for one that this config has no use for."""
        name = name_in_file
        if name.partition(".")[0] in (*self.MODULES, "pooler"):  # saved without a head
            name = f"{self.PREFIX}.{name}"
        for pattern, replacement in self.RENAMES:
            name = re.sub(pattern, replacement, name)
        in_encoder = name.startswith(tuple(f"{self.PREFIX}.{each}." for each in self.MODULES))
        return None if name in self.TIED or (in_encoder and name not in self._names) else name

    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {weight.name: weight.shape for weight in self.weights()}

    @functools.cached_property
    def _names(self) -> set[str]:
        return set(self.shapes())

    # The forward pass. Hidden states are [tokens, hidden_size], with no padding.

    @abstractmethod
    def embed(self, net: Blocks, words: tf.Tensor) -> tf.Tensor:
        """The first layer's input, from each token's word embedding."""

    @abstractmethod
    def layer(self, net: Blocks, number: int, x: tf.Tensor) -> tf.Tensor:
        """The output of layer `number`, counted from 0."""

    @abstractmethod
    def last_layer_at_cls(self, net: Blocks, x: tf.Tensor) -> tf.Tensor:
        """The last layer's output at each sequence's first token, with the others skipped.

        These rows are few, so they are computed in fp32.
        """

    # The model's own heads, up to their output layers

    @property
    def pooling(self) -> str:
        """What its sequence classifier reads: "cls" or "mean"."""
        return "cls"

    @abstractmethod
    def pool(self, net: Blocks, vectors: tf.Tensor) -> tf.Tensor:
        """What its sequence classifier does to those vectors before its last dropout."""

    def before_tagger(self, net: Blocks, x: tf.Tensor) -> tf.Tensor:
        """What its token classifier does to the last layer's output, dropout included."""
        return net.dropout(x, net.masks.head_tokens())

    def before_answer(self, net: Blocks, x: tf.Tensor) -> tf.Tensor:
        """The same for its question-answering head."""
        return x

    @abstractmethod
    def masked_lm_logits(self, net: Blocks, x: tf.Tensor) -> tf.Tensor:
        """[len(x), vocab_size], by its masked language model head."""

    def check_masked_lm(self, model: str) -> None:
        if not self.kept.get("tie_word_embeddings", True):
            raise UsageError(
                f"--model {model} has tie_word_embeddings false, and the trainer predicts masked "
                "words only with the word embeddings. Choose another model, or another task."
            )
