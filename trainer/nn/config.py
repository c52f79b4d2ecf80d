"""The sizes and rates that every encoder's config has, under transformers' names for them."""

from __future__ import annotations

import dataclasses
from typing import Any, ClassVar, Self

from trainer.errors import UsageError


class Config:
    __dataclass_fields__: ClassVar[dict[str, Any]]

    vocab_size: int
    hidden_size: int
    num_hidden_layers: int
    num_attention_heads: int
    max_position_embeddings: int
    type_vocab_size: int
    hidden_dropout_prob: float
    attention_probs_dropout_prob: float
    initializer_range: float

    @property
    def head_size(self) -> int:
        return self.hidden_size // self.num_attention_heads

    def first_layers(self, count: int | None) -> Self:
        if count is not None and count > self.num_hidden_layers:
            raise UsageError(
                f"--layers {count} is more than the model's {self.num_hidden_layers} layers"
            )
        return dataclasses.replace(self, num_hidden_layers=count or self.num_hidden_layers)

    def with_dropout(self, rate: float | None) -> Self:
        if rate is None:
            return self
        return dataclasses.replace(
            self, hidden_dropout_prob=rate, attention_probs_dropout_prob=rate
        )

    def check_length(self, max_length: int) -> None:
        if max_length > self.max_position_embeddings:
            raise UsageError(
                f"--max-length {max_length} is beyond the model's {self.max_position_embeddings} "
                f"positions. Use --max-length {self.max_position_embeddings} or less, with "
                "--window-overlap to cover longer texts."
            )
