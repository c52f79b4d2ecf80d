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
from trainer.text import added, families, wordpiece
from trainer.text.vocabulary import Vocabulary, sequence, set_prefix_space, steps

DEFINITION, PIECES, CONFIG = "tokenizer.json", "vocab.txt", "tokenizer_config.json"
NAMES = (DEFINITION, PIECES, CONFIG)  # those that are written
_ADDED, _SPECIAL = "added_tokens.json", "special_tokens_map.json"
_SOURCES = (*families.ROBERTA.files, *families.DEBERTA.files, *families.ALBERT.files)
VOCABULARIES = (DEFINITION, PIECES, *_SOURCES)
READ = (*VOCABULARIES, CONFIG, _ADDED, _SPECIAL)
# `cleaning.clean`, as the first steps of the normaliser in a `tokenizer.json` that is written.
_CLEANING: list[dict[str, Any]] = [
    {"type": "Strip", "strip_left": True, "strip_right": True},
    {"type": "NFC"},
]
_BERT_OPTIONS = {  # from their names in tokenizer_config.json to those in tokenizer.json
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}


def read(
    folder: Path, model_config: dict[str, Any], vocab_size: int, lowercase: bool | None = None
) -> Vocabulary:
    """The folder's tokenizer, as transformers puts it together from all of its files."""
    config = formats.json_file(folder / CONFIG)
    if "added_tokens_decoder" not in config:
        config |= formats.json_file(folder / _SPECIAL)
    family = families.identify(folder, config, model_config)
    names = [DEFINITION] if (folder / DEFINITION).exists() else family.files
    where = str(folder / " or ".join(names))
    try:
        if DEFINITION in names:
            document = formats.json_file(folder / DEFINITION)
        elif family.from_model:  # Its file may lack a special token, as DeBERTa's lacks [MASK].
            document = json.loads(family.from_model(folder / names[0], config).to_str())
            config = {**(family.roles or {}), **config, "add_prefix_space": None}
        else:
            document = json.loads(_built(folder, family, config).to_str())
        side = config.get("truncation_side") or (document.get("truncation") or {}).get("direction")
        _configure(document, {} if family is families.PLAIN else config, lowercase)
        definition = json.dumps(document, sort_keys=True)
        backend = tokenizers.Tokenizer.from_str(definition)
        _check_unknown(document, backend, where)
        where = f"{folder}: the list of added or special tokens"
        added.add_numbered(backend, config, formats.json_file(folder / _ADDED), str(folder))
        roles = added.add_special(backend, config, family, vocab_size)
    except UsageError:
        raise
    except Exception as error:  # The library raises plain `Exception`s.
        raise UsageError(f"{where} is damaged ({error}). Copy the model again.") from None
    ids = backend.get_vocab()
    unframed = not backend.num_special_tokens_to_add(False)
    if unframed and family.template and {"cls_token", "sep_token"} <= roles.keys():
        cls, sep = roles["cls_token"], roles["sep_token"]
        backend.post_processor = family.template((cls, ids[cls]), (sep, ids[sep]))
        if hasattr(backend.post_processor, "add_prefix_space"):  # It would shift the offsets.
            backend.post_processor.add_prefix_space = bool(config.get("add_prefix_space"))
    tokens = {number: token for token, number in ids.items()}
    pieces = tuple(tokens.get(n, f"[gap{n}]") for n in range(max(tokens, default=0) + 1))
    listed = {token["id"] for token in document.get("added_tokens", ())}
    more = sorted(tokens[n] for n in backend.get_added_tokens_decoder().keys() - listed)
    identity = [definition, roles, *(token for token in more if token not in roles.values())]
    digest = hashlib.sha256(json.dumps(identity).encode()).hexdigest()
    vocabulary = Vocabulary(
        backend.to_str(), pieces, roles, digest, keeps_end=side in ("left", "Left")
    )
    _check_templates(vocabulary, folder / names[0])
    return vocabulary


def for_model(vocabulary: Vocabulary, max_length: int) -> dict[str, bytes]:
    """The files with which transformers gives the ids that the trainer gives, by name."""
    types = ["token_type_ids"] * vocabulary.has_types
    config = {
        # `BertTokenizer` would put its own normaliser in place of the one in tokenizer.json.
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_input_names": ["input_ids", *types, "attention_mask"],
        "model_max_length": max_length,
        "do_lower_case": vocabulary.lowercase,
        "strip_accents": vocabulary.strip_accents,
        "tokenize_chinese_chars": vocabulary.split_chinese,
        **({"truncation_side": "left"} if vocabulary.keeps_end else {}),
        **vocabulary.roles,
    }
    return {
        DEFINITION: _with_cleaning(vocabulary).to_str().encode(),
        **piece_list(vocabulary),
        CONFIG: formats.json_bytes(config),
    }


def piece_list(vocabulary: Vocabulary) -> dict[str, bytes]:
    """`vocab.txt`, by its name. Only WordPiece can be rebuilt from one, so no other gets it."""
    if not isinstance(vocabulary.backend.model, tokenizers.models.WordPiece):
        return {}
    return {PIECES: "".join(f"{piece}\n" for piece in vocabulary.pieces).encode()}


def for_server(vocabulary: Vocabulary, max_length: int) -> bytes:
    """A `tokenizer.json` that also truncates and pads, so that no setting is left to its user."""
    backend, pad_id = _with_cleaning(vocabulary), vocabulary.pad_id
    backend.enable_truncation(max_length, direction=vocabulary.truncation_side)
    backend.enable_padding(pad_id=pad_id, pad_token=vocabulary.pieces[pad_id])
    return backend.to_str().encode()


def _with_cleaning(vocabulary: Vocabulary) -> tokenizers.Tokenizer:
    own, cleaning = vocabulary.normalizers, _CLEANING
    if vocabulary.space_mark:  # The library would also strip the spaces around added tokens.
        cleaning = [step for step in _CLEANING[1:] if step not in own[:1]]
    document = json.loads(vocabulary.definition) | {"normalizer": sequence(cleaning + own)}
    if any(step.get("add_prefix_space") for step in steps(document["pre_tokenizer"])[1:]):
        for step in steps(document["post_processor"]):  # Those spaces are not in the text.
            step |= {"trim_offsets": False} if "trim_offsets" in step else {}
    return tokenizers.Tokenizer.from_str(json.dumps(document))


def _built(folder: Path, family: families.Family, config: dict[str, Any]) -> tokenizers.Tokenizer:
    """For a folder without `tokenizer.json`. It has no special tokens and no template yet."""
    if family is families.ROBERTA:
        model = tokenizers.models.BPE.from_file(*(str(folder / name) for name in family.files))
        backend = tokenizers.Tokenizer(model)
        backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
        backend.decoder = tokenizers.decoders.ByteLevel()
        return backend
    pieces = lines(folder / PIECES)
    unknown = added.content(config.get("unk_token")) or "[UNK]"
    return wordpiece.unframed(pieces, not wordpiece.looks_cased(pieces), unknown=unknown)


def _configure(document: dict[str, Any], config: dict[str, Any], lowercase: bool | None) -> None:
    """Apply `--lowercase` and the options of `tokenizer_config.json`, which overrule the file."""
    document |= {"truncation": None, "padding": None}
    if document["model"].get("dropout"):  # It would give a text other ids each time.
        document["model"]["dropout"] = None
    if config.get("add_prefix_space") is not None:
        set_prefix_space(document, bool(config["add_prefix_space"]))
    own = steps(document.get("normalizer"))
    if own[: len(_CLEANING)] == _CLEANING:
        own = own[len(_CLEANING) :]
    bert_steps = [step for step in own if step["type"] == "BertNormalizer"]
    for step in bert_steps:
        step |= {ours: config[theirs] for theirs, ours in _BERT_OPTIONS.items() if theirs in config}
        step["lowercase"] = bool(step["lowercase"] if lowercase is None else lowercase)
    if lowercase is False:
        own = [step for step in own if step["type"] != "Lowercase"]
    elif lowercase and not bert_steps and {"type": "Lowercase"} not in own:
        own.append({"type": "Lowercase"})
    document["normalizer"] = sequence(own)


def _check_unknown(document: dict[str, Any], backend: tokenizers.Tokenizer, where: str) -> None:
    """The library would fail only at the first text that needs the unknown token."""
    token = getattr(backend.model, "unk_token", None)
    lacks = token is not None and backend.model.token_to_id(token) is None
    if isinstance(backend.model, tokenizers.models.Unigram):
        lacks = document["model"].get("unk_id") is None
    if lacks and all(step["type"] != "ByteLevel" for step in steps(document.get("pre_tokenizer"))):
        raise UsageError(f"{where}: its vocabulary lacks {token or 'an unknown token'}")


def _check_templates(vocabulary: Vocabulary, path: Path) -> None:
    """Heads read the first token, and the token cache stores where type 1 begins."""
    for texts, template in enumerate((vocabulary.single, vocabulary.pair), 1):
        framed = len(template.text_slots) == texts and template.text_slots[0] > 0
        if not framed or template.types.max() > 1 or (np.diff(template.types) < 0).any():
            raise UsageError(
                f"{path} has a post_processor that the trainer cannot follow: it needs a special "
                "token before each text, and token types 0 and then 1"
            )


def lines(path: Path) -> list[str]:
    try:
        # Not splitlines(): Chinese BERT has U+2028 as a piece.
        return path.read_text(encoding="utf-8-sig").removesuffix("\n").split("\n")
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text") from None
