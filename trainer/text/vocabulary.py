"""A model's `tokenizer.json`, and what the rest of the trainer may ask about its tokens."""

from __future__ import annotations

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import tokenizers

from trainer.text.template import Template


@dataclass(frozen=True)
class Vocabulary:
    """Made by `wordpiece.from_pieces` or `files.read`. It can be pickled, and shared by threads."""

    definition: str  # the content of `tokenizer.json`, without truncation or padding
    pieces: tuple[str, ...]  # every token, in id order
    roles: dict[str, str]  # special tokens by transformers' names: {"mask_token": "[MASK]", …}
    digest: str | None = None  # of the file that it was read from, if its pieces do not say all

    @cached_property
    def backend(self) -> tokenizers.Tokenizer:
        return tokenizers.Tokenizer.from_str(self.definition)

    @cached_property
    def single(self) -> Template:
        return Template.of(self.backend, paired=False)

    @cached_property
    def pair(self) -> Template:
        return Template.of(self.backend, paired=True)

    @property
    def fingerprint(self) -> Any:
        """A JSON value that stands for this vocabulary in a run's identity."""
        return self.digest or self.pieces

    @cached_property
    def unknown_id(self) -> int:
        return self.backend.get_vocab()[self.roles["unk_token"]]

    @property
    def mask_id(self) -> int | None:
        return self._id_of("mask_token")

    @property
    def pad_id(self) -> int:
        return self._id_of("pad_token") or 0

    @cached_property
    def is_special(self) -> np.ndarray:
        """[pieces] whether each is a special token, and so no part of any text."""
        added = self.backend.get_added_tokens_decoder().values()
        special = {token.content for token in added if token.special}
        return np.array([piece in special for piece in self.pieces])

    @cached_property
    def continues_word(self) -> np.ndarray:
        """[pieces] whether each belongs to the same word as the token before it."""
        prefix = self.backend.model.continuing_subword_prefix
        return np.array([piece.startswith(prefix) for piece in self.pieces])

    @cached_property
    def normalizers(self) -> list[dict[str, Any]]:
        """The steps of its normaliser, as `tokenizer.json` writes them."""
        return normalizer_steps(json.loads(self.definition)["normalizer"])

    @property
    def lowercase(self) -> bool:
        return any(s["type"] == "Lowercase" or s.get("lowercase") for s in self.normalizers)

    @property
    def strip_accents(self) -> bool | None:
        """None: whenever text is lower-cased, as in Google's BERT."""
        stripped = any(step["type"] == "StripAccents" for step in self.normalizers)
        return stripped or self._bert_option("strip_accents")

    @property
    def split_chinese(self) -> bool:
        return bool(self._bert_option("handle_chinese_chars"))

    def _bert_option(self, name: str) -> bool | None:
        return next((step[name] for step in self.normalizers if name in step), False)

    def _id_of(self, role: str) -> int | None:
        return self.backend.token_to_id(self.roles[role]) if role in self.roles else None


def normalizer_steps(normalizer: dict[str, Any] | None) -> list[dict[str, Any]]:
    """A normaliser of `tokenizer.json` as a flat list."""
    if normalizer is None:
        return []
    if normalizer["type"] != "Sequence":
        return [normalizer]
    return [step for each in normalizer["normalizers"] for step in normalizer_steps(each)]
