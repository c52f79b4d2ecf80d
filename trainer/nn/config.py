"""The sizes and rates that every encoder's config has, under BERT's names for them."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar, NamedTuple, Self

from trainer.errors import UsageError

ACTIVATIONS = ("gelu", "gelu_new", "gelu_pytorch_tanh", "relu", "silu")
_BIDIRECTIONAL = {"is_decoder": (False,), "is_causal": (False, None)}
_IS_VALID: dict[str, Callable[[Any], bool]] = {  # by a field's annotation
    "int": lambda value: isinstance(value, int) and value > 0,
    "int | None": lambda value: value is None or _IS_VALID["int"](value),
    "float": lambda value: isinstance(value, int | float),
    "float | None": lambda value: isinstance(value, int | float | None),
    "bool": lambda value: isinstance(value, bool),
    "str": lambda value: isinstance(value, str),
    "tuple[str, ...]": lambda value: isinstance(value, tuple),
}


class Dropped(NamedTuple):
    """The dropout of one kind of vector."""

    rate: float
    width: int


class Config:
    """A subclass declares a field for each key of config.json that its forward pass reads."""

    MODEL_TYPE: ClassVar[str]  # as in config.json
    # The key of each field that config.json calls otherwise; None if it has no such key.
    KEYS: ClassVar[Mapping[str, str | None]] = {}
    # The values of each key that are computed here as in transformers.
    SUPPORTED: ClassVar[Mapping[str, tuple[Any, ...]]] = {}
    HAS_SCORE_BIAS: ClassVar[bool] = False  # by distance, which no attention kernel computes

    __dataclass_fields__: ClassVar[dict[str, Any]]

    vocab_size: int
    hidden_size: int
    intermediate_size: int
    num_hidden_layers: int
    num_attention_heads: int
    max_position_embeddings: int
    type_vocab_size: int
    hidden_dropout_prob: float
    attention_probs_dropout_prob: float
    initializer_range: float
    # Keys that the forward pass does not read, but transformers does: saved models keep them.
    kept: Mapping[str, Any]

    @classmethod
    def from_json(cls, document: Mapping[str, Any], where: str) -> Self:
        """Read a config.json, refusing one that would be computed differently here."""
        for key, allowed in {**_BIDIRECTIONAL, **cls.SUPPORTED}.items():
            if document.get(key, allowed[0]) not in allowed:
                raise unsupported(where, key, document[key], allowed)
        values: dict[str, Any] = {}
        for declared, key in cls._keys():
            value = values[declared.name] = document.get(key, declared.default)
            valid = _IS_VALID[str(declared.type)](value)
            if not valid or ("dropout" in key and not 0 <= (value or 0) < 1):
                raise cls.invalid(where, key)
        if values["hidden_size"] % values["num_attention_heads"]:
            raise UsageError(f"{where}: hidden_size is not a multiple of num_attention_heads")
        values["kept"] = {
            key: value
            for key, value in document.items()
            if key.endswith("_token_id") or key == "tie_word_embeddings"
        }
        return cls(**values)

    def to_json(self) -> dict[str, Any]:
        own = {key: getattr(self, declared.name) for declared, key in self._keys()}
        own = {key: value for key, value in own.items() if value is not None}
        return {"model_type": self.MODEL_TYPE, **own, **self.kept}

    @classmethod
    def invalid(cls, where: str, key: str) -> UsageError:
        return UsageError(f"{where} is not a {cls.MODEL_TYPE} config: {key} is missing or invalid")

    @classmethod
    def _keys(cls) -> list[tuple[dataclasses.Field[Any], str]]:
        keys = {"kept": None, **cls.KEYS}
        named = ((each, keys.get(each.name, each.name)) for each in dataclasses.fields(cls))
        return [(each, key) for each, key in named if key]

    @property
    def head_size(self) -> int:
        return self.hidden_size // self.num_attention_heads

    @property
    def max_length(self) -> int:
        """The most tokens in a sequence."""
        return self.max_position_embeddings

    def check_length(self, max_length: int) -> None:
        if max_length > self.max_length:
            raise UsageError(
                f"--max-length {max_length} is beyond the model's {self.max_length} "
                f"positions. Use --max-length {self.max_length} or less."
            )

    def check_frozen(self, layers: int | None) -> None:
        if (layers or 0) > self.num_hidden_layers:
            raise UsageError(
                f"--freeze-layers {layers} is more than the model's {self.num_hidden_layers} layers"
            )

    def first_layers(self, count: int | None) -> Self:
        if count is not None and count > self.num_hidden_layers:
            raise UsageError(
                f"--layers {count} is more than the model's {self.num_hidden_layers} layers"
            )
        return self._with(num_hidden_layers=count or self.num_hidden_layers)

    def with_vocab_size(self, size: int) -> Self:
        return self._with(vocab_size=size)

    @property
    def dropout(self) -> float | None:
        """The rate of all dropout in the model; None if there are several."""
        rate, *others = set(self._rates().values())
        return None if others else rate

    def with_dropout(self, rate: float | None) -> Self:
        return self if rate is None else self._with(**dict.fromkeys(self._rates(), rate))

    def dropouts(self) -> dict[str, Dropped]:
        """By kind, the vectors that may have another rate or width than the hidden states.

        The heads' kinds are "classifier", before a sequence's logits, and "tagger".
        """
        return {}

    def _rates(self) -> dict[str, float]:
        return {k: v for k, v in vars(self).items() if "dropout" in k and v is not None}

    def _with(self, **values: Any) -> Self:
        return dataclasses.replace(self, **values)


def unsupported(where: str, key: str, value: Any, allowed: Iterable[Any]) -> UsageError:
    """The error for a config that this code would compute differently from the model's authors."""
    return UsageError(
        f"{where} has {key} {value!r}, and the trainer runs only "
        f"{' or '.join(map(repr, allowed))}. Choose another model, such as "
        "--model google-bert/bert-base-uncased."
    )
