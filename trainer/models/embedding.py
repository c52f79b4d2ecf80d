"""How a model makes one vector of a text. Importing this does not import TensorFlow."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

from trainer.errors import UsageError
from trainer.nn.architecture import Architecture
from trainer.nn.weight import Weight, linear
from trainer.text.prompted import PromptedTokenizer
from trainer.text.vocabulary import Vocabulary

if TYPE_CHECKING:
    from trainer.machine.quiet import tf
    from trainer.nn.encoder import Encoder

POOLINGS = ("cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken")
ACTIVATIONS = ("identity", "tanh", "relu", "gelu", "sigmoid", "silu")
SIMILARITIES = ("cosine", "dot", "euclidean", "manhattan")  # A distance counts as its negative.
DENSE = "dense layers after its pooling"  # the `pretrained_as` of their weights


@dataclass(frozen=True)
class Dense:
    inputs: int
    outputs: int
    bias: bool = True
    activation: str = "tanh"

    def weights(self, number: int) -> list[Weight]:
        """Its matrix, and its bias if it has one."""
        both = linear(f"embedding.dense.{number}", self.inputs, self.outputs, pretrained_as=DENSE)
        return [weight for weight in both[: 1 + self.bias] if weight]


@dataclass(frozen=True)
class Recipe:
    """The steps of sentence-transformers, in its words. By default, plain mean pooling."""

    KEY: ClassVar[str] = "embedding"  # in the details of a card

    pooling: tuple[str, ...] = ("mean",)  # The vectors of several are joined.
    dense: tuple[Dense, ...] = ()
    normalize: bool = False
    truncate_dim: int | None = None  # the dimensions that are kept, after all else
    max_length: int | None = None
    lowercase: bool = False
    prompts: Mapping[str, str] = field(default_factory=dict)  # by name
    default_prompt: str | None = None  # a name
    include_prompt: bool = True  # whether pooling covers the prompt and the token before it
    similarity: str = "cosine"  # of two vectors

    def vectors(self, encoder: Encoder, prompt_length: int = 0) -> tf.Tensor:
        """[rows, width] `prompt_length` is for tokens that do not bring theirs, as in an export."""
        from trainer.machine.quiet import tf
        from trainer.nn import pooling

        skipped = None if self.include_prompt else prompt_length
        parts = [pooling.by_mode(encoder, mode, skipped) for mode in self.pooling]
        x = tf.concat(parts, 1) if len(parts) > 1 else parts[0]
        for number, layer in enumerate(self.dense):
            matrix, *bias = map(encoder.weight, layer.weights(number))
            x = _activated(sum(bias, tf.matmul(x, matrix, transpose_b=True)), layer.activation)
        x = tf.math.l2_normalize(x, 1) if self.normalize else x
        return x[:, : self.truncate_dim] if self.truncate_dim else x

    def width(self, config: Architecture) -> int:
        whole = self.dense[-1].outputs if self.dense else len(self.pooling) * config.hidden_size
        return min(whole, self.truncate_dim or whole)

    def weights(self) -> list[Weight]:
        return [w for number, layer in enumerate(self.dense) for w in layer.weights(number)]

    def prompt(self, name: str | None = None) -> str:
        """The text of the prompt of that name, or else of the default one."""
        name = self.default_prompt if name is None else name
        if name is not None and name not in self.prompts:
            known = (
                f"Its prompts are {', '.join(self.prompts)}." if self.prompts else "It has none."
            )
            raise UsageError(f"the model has no prompt named {name!r}. {known}")
        return "" if name is None else self.prompts[name]

    def tokenizer(
        self, vocabulary: Vocabulary, max_length: int, prompt_name: str | None = None
    ) -> PromptedTokenizer:
        vocabulary = vocabulary.lowercased if self.lowercase else vocabulary
        return PromptedTokenizer(vocabulary, max_length, self.prompt(prompt_name))

    def to_json(self) -> dict[str, Any]:
        document = dataclasses.asdict(self)
        return document | {name: list(document[name]) for name in ("pooling", "dense")}

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> Recipe:
        dense = tuple(Dense(**layer) for layer in document["dense"])
        return cls(**{**document, "pooling": tuple(document["pooling"]), "dense": dense})

    def __str__(self) -> str:
        steps = ["lower-cased"] * self.lowercase + [f"{' + '.join(self.pooling)} pooling"]
        steps += [f"dense to {layer.outputs} ({layer.activation})" for layer in self.dense]
        steps += ["normalised"] * self.normalize
        steps += [f"the first {self.truncate_dim} dimensions"] * bool(self.truncate_dim)
        return ", ".join(steps)


def _activated(x: tf.Tensor, activation: str) -> tf.Tensor:
    """In ops that every export has."""
    from trainer.machine.quiet import tf

    if activation == "gelu":
        return x * (1 + tf.math.erf(x * 0.5**0.5)) / 2
    if activation == "silu":
        return x * tf.sigmoid(x)
    return x if activation == "identity" else getattr(tf.nn, activation)(x)
