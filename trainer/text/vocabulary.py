"""A model's `tokenizer.json`, and what the rest of the trainer may ask about its tokens."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import tokenizers

from trainer.text.template import Template
from trainer.text.word_cache import WordCache

BYTE_SPACE = "Ġ"  # a space, as byte-level BPE writes it
_LISTS = ("normalizers", "pretokenizers", "processors")
_BY_CHARACTER = {"BertNormalizer", "Lowercase", "StripAccents", "NFC", "NFD"}


@dataclass(frozen=True)
class Vocabulary:
    """Made by `wordpiece.from_pieces` or `files.read`. It can be pickled, and shared by threads."""

    definition: str  # the content of `tokenizer.json`, without truncation or padding
    pieces: tuple[str, ...]  # every token, in id order
    roles: dict[str, str]  # special tokens by transformers' names: {"mask_token": "[MASK]", …}
    digest: str | None = None  # of the file that it was read from, if its pieces do not say all
    has_types: bool = True  # whether the model takes token types
    keeps_end: bool = False  # whether a long text loses its start, by `truncation_side`

    @cached_property
    def backend(self) -> tokenizers.Tokenizer:
        """Its offsets include spaces: the library would also trim those that it made up."""
        untrimmed = re.sub(r'"trim_offsets": ?true', '"trim_offsets":false', self.definition)
        return tokenizers.Tokenizer.from_str(untrimmed)

    @cached_property
    def word_cache(self) -> WordCache:
        """It is used where no step of the tokenizer looks across a space."""
        kinds = {step["type"] for step in self.normalizers}
        splitters = [step["type"] for step in steps(self._pipeline["pre_tokenizer"])]
        added = (token.content for token in self.backend.get_added_tokens_decoder().values())
        plain = all(token.isascii() and len(token.split()) == 1 for token in added)
        splits = plain and kinds <= _BY_CHARACTER and splitters == ["BertPreTokenizer"]
        return WordCache(self.backend, splits)

    @cached_property
    def single(self) -> Template:
        return Template.of(self.backend, paired=False)

    @cached_property
    def pair(self) -> Template:
        return Template.of(self.backend, paired=True)

    @property
    def fingerprint(self) -> Any:
        """A JSON value that stands for this vocabulary in a run's identity."""
        own = self.digest or self.pieces
        return [own, "left"] if self.keeps_end else own

    @property
    def truncation_side(self) -> str:
        return "left" if self.keeps_end else "right"

    @property
    def unknown_id(self) -> int | None:
        """Byte-level BPE can spell any text, and need not have one."""
        return self._id_of("unk_token")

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
    def space_mark(self) -> str | None:
        """What its tokens have for a space. None if spaces are dropped, as by WordPiece."""
        for step in [*self.normalizers, *steps(self._pipeline["pre_tokenizer"])]:
            if step["type"] == "ByteLevel":
                return BYTE_SPACE
            if step["type"] == "Metaspace" or step.get("content") == "▁":
                return step.get("replacement", "▁")
        return None

    @cached_property
    def for_words(self) -> Vocabulary:
        """For text that is split into words: each gets the space that it has in running text."""
        if self.space_mark is None:
            return self
        document = json.loads(self.definition)
        set_prefix_space(document, True)
        splitters = [step["type"] for step in steps(document["pre_tokenizer"])]
        prepends = any(step["type"] == "Prepend" for step in self.normalizers)
        if not prepends and splitters[:1] != ["ByteLevel"] and "Metaspace" not in splitters:
            prepend = {"type": "Prepend", "prepend": " "}
            document["normalizer"] = sequence([prepend, *self.normalizers])
        if all(document[part] == value for part, value in self._pipeline.items()):
            return self
        return replace(self, definition=json.dumps(document))

    @cached_property
    def lowercased(self) -> Vocabulary:
        """With sentence-transformers' `do_lower_case`, which strips no accents."""
        if {"type": "Lowercase"} in self.normalizers:
            return self
        normalizer = sequence([{"type": "Lowercase"}, *self.normalizers])
        document = json.loads(self.definition) | {"normalizer": normalizer}
        return replace(self, definition=json.dumps(document))

    @property
    def normalizers(self) -> list[dict[str, Any]]:
        """The steps of its normaliser, as `tokenizer.json` writes them."""
        return steps(self._pipeline["normalizer"])

    @cached_property
    def _pipeline(self) -> dict[str, Any]:
        document = json.loads(self.definition)
        return {part: document[part] for part in ("normalizer", "pre_tokenizer")}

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


def steps(part: dict[str, Any] | None) -> list[dict[str, Any]]:
    """A normaliser, pre-tokenizer or post-processor of `tokenizer.json` as a flat list."""
    if part is None:
        return []
    if part["type"] != "Sequence":
        return [part]
    return [step for key in _LISTS for each in part.get(key, ()) for step in steps(each)]


def sequence(normalizers: list[dict[str, Any]]) -> dict[str, Any]:
    return {"type": "Sequence", "normalizers": normalizers}


def set_prefix_space(document: dict[str, Any], wanted: bool) -> None:
    """Apply transformers' `add_prefix_space` to the content of a `tokenizer.json`."""
    for at, step in enumerate(steps(document.get("pre_tokenizer"))):
        if step["type"] == "Metaspace":
            step.pop("add_prefix_space", None)
            step["prepend_scheme"] = "always" if wanted else "never"
        # After another splitter, it would put a space before every part.
        elif step["type"] == "ByteLevel" and at == 0:
            for each in (step, *steps(document.get("post_processor"))):
                if "add_prefix_space" in each:
                    each["add_prefix_space"] = wanted
