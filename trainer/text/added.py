"""Added and special tokens, which transformers spreads over up to four files."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tokenizers import AddedToken, Tokenizer

from trainer.errors import UsageError
from trainer.text import families

# In the order in which transformers numbers those that the vocabulary lacks.
_ROLES = [f"{role}_token" for role in ("bos", "eos", "unk", "sep", "pad", "cls", "mask")]
_LISTS = ("extra_special_tokens", "additional_special_tokens")
_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")
Entry = str | Mapping[str, Any]  # a token, as the files write it


def content(entry: Entry | None) -> str | None:
    return entry.get("content") if isinstance(entry, Mapping) else entry


def add_numbered(
    backend: Tokenizer, config: Mapping[str, Any], older: Mapping[str, int], where: str
) -> None:
    """Add those that have an id in the config or else in `older`, which is added_tokens.json."""
    have = backend.get_added_tokens_decoder()
    if "added_tokens_decoder" in config:
        wanted = {int(at): _token(entry) for at, entry in config["added_tokens_decoder"].items()}
    else:
        special = {content(entry) for entry in _named(config)}
        wanted = {at: _token(text, text in special) for text, at in older.items()} | have
    new = {at: token for at, token in sorted(wanted.items()) if repr(token) != repr(have.get(at))}
    backend.add_tokens(list(new.values()))
    for at, token in new.items():
        if (found := backend.token_to_id(token.content)) != at:
            raise UsageError(
                f"{where} gives the added token {token.content!r} the id {at}, but its vocabulary "
                f"gives it {found}. The tokenizer's files are from different models."
            )


def add_special(
    backend: Tokenizer, config: Mapping[str, Any], family: families.Family, vocab_size: int
) -> dict[str, str]:
    """Add those that the config or the family names, if the model can embed them. Returns roles."""
    have = {token.content for token in backend.get_added_tokens_decoder().values()}
    usual = {
        role: token
        for each in (families.ROBERTA, families.BERT, family)
        for role, token in (each.roles or {}).items()
        if token in have or (each is family and backend.token_to_id(token) is not None)
    }
    named = usual | {key: value for key, value in config.items() if value}
    if unknown := getattr(backend.model, "unk_token", None):
        named["unk_token"] = unknown
    for token in (_token(entry, special=True) for entry in _named(named)):
        fits = backend.token_to_id(token.content) is not None
        if token.content not in have and (fits or backend.get_vocab_size() < vocab_size):
            backend.add_special_tokens([token])
    order = dict.fromkeys([*(families.BERT.roles or ()), *_ROLES])
    roles = {role: content(named.get(role)) for role in order}
    return {k: v for k, v in roles.items() if v and backend.token_to_id(v) is not None}


def _named(config: Mapping[str, Any]) -> list[Entry]:
    listed: Any = next((config[key] for key in _LISTS if config.get(key)), [])
    others = listed.values() if isinstance(listed, Mapping) else listed
    return [*(config[role] for role in _ROLES if config.get(role)), *others]


def _token(entry: Entry, special: bool = False) -> AddedToken:
    given = entry if isinstance(entry, Mapping) else {}
    special = special or given.get("special", False)
    flags = {"normalized": not special} | {flag: given[flag] for flag in _FLAGS if flag in given}
    return AddedToken(content(entry), **flags | {"special": special})
