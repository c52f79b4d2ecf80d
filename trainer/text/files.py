"""Read a model folder's tokenizer files, and write them for a saved or exported model."""

from __future__ import annotations

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers

from trainer import formats
from trainer.errors import UsageError
from trainer.text import wordpiece
from trainer.text.vocabulary import Vocabulary, normalizer_steps

DEFINITION, PIECES, CONFIG = "tokenizer.json", "vocab.txt", "tokenizer_config.json"
NAMES = (DEFINITION, PIECES, CONFIG)
# `cleaning.clean`, as the first steps of the normaliser in every `tokenizer.json` that is written.
_CLEANING = [{"type": "Strip", "strip_left": True, "strip_right": True}, {"type": "NFC"}]
_BERT_OPTIONS = {  # from their names in tokenizer_config.json to those in tokenizer.json
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}


def read(folder: Path, lowercase: bool | None = None) -> Vocabulary:
    """The folder's `tokenizer.json`. As in transformers, `tokenizer_config.json` overrules it."""
    path, config = folder / DEFINITION, _json(folder / CONFIG)
    document = _json(path)
    try:
        document |= {"truncation": None, "padding": None}
        document["normalizer"] = _normalizer(document.get("normalizer"), config, lowercase)
        definition = json.dumps(document, sort_keys=True)
        backend = tokenizers.Tokenizer.from_str(definition)
    except Exception as error:  # The library raises plain `Exception`s.
        raise UsageError(f"{path} is damaged ({error})") from None
    if not isinstance(backend.model, tokenizers.models.WordPiece):
        raise UsageError(f"{path} holds a {type(backend.model).__name__} tokenizer, not WordPiece")
    ids = backend.get_vocab()
    named = {role: _token(config.get(role)) or usual for role, usual in wordpiece.ROLES.items()}
    named["unk_token"] = backend.model.unk_token
    roles = {role: token for role, token in named.items() if token in ids}
    if "unk_token" not in roles:
        raise UsageError(f"{path} lacks its unknown token, {backend.model.unk_token}")
    added = {token.content for token in backend.get_added_tokens_decoder().values()}
    backend.add_special_tokens([token for token in roles.values() if token not in added])
    if backend.post_processor is None and {"cls_token", "sep_token"} <= roles.keys():
        cls, sep = roles["cls_token"], roles["sep_token"]
        backend.post_processor = wordpiece.template((cls, ids[cls]), (sep, ids[sep]))
    tokens = {number: token for token, number in ids.items()}
    pieces = tuple(tokens.get(number, f"[gap{number}]") for number in range(max(tokens) + 1))
    digest = hashlib.sha256(json.dumps([definition, roles]).encode()).hexdigest()
    vocabulary = Vocabulary(backend.to_str(), pieces, roles, digest)
    _check_templates(vocabulary, path)
    return vocabulary


def read_pieces(folder: Path, lowercase: bool | None = None) -> Vocabulary:
    """BERT's usual tokenizer, with the pieces of `vocab.txt` or else of `tokenizer.json`."""
    config = _json(folder / CONFIG)
    if (folder / PIECES).exists():
        pieces = _lines(folder / PIECES)
    else:
        model = _json(folder / DEFINITION).get("model", {})
        if model.get("type") != "WordPiece":
            raise UsageError(f"{folder} has no {PIECES}, nor a WordPiece {DEFINITION}")
        pieces = sorted(model["vocab"], key=model["vocab"].get)
    if missing := [piece for piece in wordpiece.REQUIRED if piece not in pieces]:
        raise UsageError(f"{folder}: its vocabulary lacks {', '.join(missing)}")
    if lowercase is None:
        lowercase = config.get("do_lower_case", not wordpiece.looks_cased(pieces))
    split_chinese = config.get("tokenize_chinese_chars", True)
    return wordpiece.from_pieces(
        pieces, bool(lowercase), config.get("strip_accents"), split_chinese
    )


def give_same_ids(one: Vocabulary, other: Vocabulary) -> bool:
    """Whether the two are one tokenizer, however differently their files spell it."""

    def essence(vocabulary: Vocabulary) -> list[Any]:
        document = json.loads(vocabulary.definition)
        parts = [document[part] for part in ("added_tokens", "pre_tokenizer", "model")]
        for template in (vocabulary.single, vocabulary.pair):
            parts += [template.ids.tolist(), template.types.tolist()]
        return [*parts, vocabulary.normalizers, vocabulary.roles]

    return essence(one) == essence(other)


def for_model(vocabulary: Vocabulary, max_length: int) -> dict[str, bytes]:
    """The files with which transformers gives the ids that the trainer gives, by name."""
    config = {
        # `BertTokenizer` would put its own normaliser in place of the one in tokenizer.json.
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_input_names": ["input_ids", "token_type_ids", "attention_mask"],
        "model_max_length": max_length,
        "do_lower_case": vocabulary.lowercase,
        "strip_accents": vocabulary.strip_accents,
        "tokenize_chinese_chars": vocabulary.split_chinese,
        **vocabulary.roles,
    }
    return {
        DEFINITION: _with_cleaning(vocabulary).to_str().encode(),
        PIECES: "".join(f"{piece}\n" for piece in vocabulary.pieces).encode(),
        CONFIG: formats.json_bytes(config),
    }


def for_server(vocabulary: Vocabulary, max_length: int) -> bytes:
    """A `tokenizer.json` that also truncates and pads, so that no setting is left to its user."""
    backend, pad_id = _with_cleaning(vocabulary), vocabulary.pad_id
    backend.enable_truncation(max_length)
    backend.enable_padding(pad_id=pad_id, pad_token=vocabulary.pieces[pad_id])
    return backend.to_str().encode()


def _with_cleaning(vocabulary: Vocabulary) -> tokenizers.Tokenizer:
    normalizer = {"type": "Sequence", "normalizers": _CLEANING + vocabulary.normalizers}
    document = json.loads(vocabulary.definition) | {"normalizer": normalizer}
    return tokenizers.Tokenizer.from_str(json.dumps(document))


def _normalizer(
    normalizer: dict[str, Any] | None, config: dict[str, Any], lowercase: bool | None
) -> dict[str, Any]:
    """The file's normaliser, with the config's options and `--lowercase` applied."""
    steps = normalizer_steps(normalizer)
    if steps[: len(_CLEANING)] == _CLEANING:
        steps = steps[len(_CLEANING) :]
    bert_steps = [step for step in steps if step["type"] == "BertNormalizer"]
    for step in bert_steps:
        step |= {ours: config[theirs] for theirs, ours in _BERT_OPTIONS.items() if theirs in config}
        step["lowercase"] = bool(step["lowercase"] if lowercase is None else lowercase)
    if lowercase is False:
        steps = [step for step in steps if step["type"] != "Lowercase"]
    elif lowercase and not bert_steps and {"type": "Lowercase"} not in steps:
        steps.append({"type": "Lowercase"})
    return {"type": "Sequence", "normalizers": steps}


def _check_templates(vocabulary: Vocabulary, path: Path) -> None:
    """Heads read the first token, and the token cache stores where type 1 begins."""
    for texts, template in enumerate((vocabulary.single, vocabulary.pair), 1):
        framed = len(template.text_slots) == texts and template.text_slots[0] > 0
        if not framed or template.types.max() > 1 or (np.diff(template.types) < 0).any():
            raise UsageError(
                f"{path} has a post_processor that the trainer cannot follow: it needs a special "
                "token before each text, and token types 0 and then 1"
            )


def _token(entry: str | dict[str, Any] | None) -> str | None:
    return entry.get("content") if isinstance(entry, dict) else entry


def _lines(path: Path) -> list[str]:
    try:
        # Not splitlines(): Chinese BERT has U+2028 as a piece.
        return path.read_text(encoding="utf-8-sig").removesuffix("\n").split("\n")
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text") from None


def _json(path: Path) -> dict[str, Any]:
    return formats.json_object(path.read_bytes(), str(path)) if path.exists() else {}
