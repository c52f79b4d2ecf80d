"""The tokenizers of DeBERTa-v3 and ALBERT, built from a SentencePiece model as by transformers.

They have no template yet, and only the special tokens that the file lists.
"""

from __future__ import annotations

import importlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tokenizers
from tokenizers import Regex, normalizers, pre_tokenizers

from trainer.errors import UsageError


def deberta(path: Path, config: Mapping[str, Any]) -> tokenizers.Tokenizer:
    backend, own = _read(path)
    strip = normalizers.Strip(left=False, right=True)
    if own:
        steps = [*own, strip, normalizers.Replace(Regex(" {2,}"), " ")]
    else:
        steps = [normalizers.Replace(Regex(r"\s{2,}|[\n\r\t]"), " "), normalizers.NFC(), strip]
    lower = [normalizers.Lowercase()] if config.get("do_lower_case") else []
    backend.normalizer = normalizers.Sequence([*lower, *steps])
    split = [pre_tokenizers.Punctuation()] if config.get("split_by_punct") else []
    scheme = "always" if config.get("add_prefix_space", True) else "first"
    spaces = pre_tokenizers.Metaspace(prepend_scheme=scheme)
    backend.pre_tokenizer = pre_tokenizers.Sequence([*split, spaces])
    return backend


def albert(path: Path, config: Mapping[str, Any]) -> tokenizers.Tokenizer:
    backend, own = _read(path)
    steps: list[Any] = [normalizers.Replace(quote, '"') for quote in ("``", "''")]
    if not config.get("keep_accents"):
        steps += [normalizers.NFKD(), normalizers.StripAccents()]
    if config.get("do_lower_case", True):
        steps.append(normalizers.Lowercase())
    backend.normalizer = normalizers.Sequence([*steps, *own])
    scheme = "always" if config.get("add_prefix_space", True) else "never"
    spaces = pre_tokenizers.Metaspace(prepend_scheme=scheme)
    backend.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), spaces])
    return backend


def _read(path: Path) -> tuple[tokenizers.Tokenizer, list[Any]]:
    """Its pieces, and its own normaliser if it has one."""
    formats = importlib.import_module("sentencepiece.sentencepiece_model_pb2")
    model = formats.ModelProto.FromString(path.read_bytes())
    if model.trainer_spec.model_type != formats.TrainerSpec.UNIGRAM:
        raise UsageError(
            f"{path} is not a unigram model, the only kind that the trainer reads from such a "
            "file. Put the model's tokenizer.json beside it."
        )
    pieces = [(each.piece, each.score) for each in model.pieces]
    backend = tokenizers.Tokenizer(tokenizers.models.Unigram(pieces, model.trainer_spec.unk_id))
    backend.add_special_tokens([each.piece for each in model.pieces if each.type == each.CONTROL])
    backend.decoder = tokenizers.decoders.Metaspace()
    characters = model.normalizer_spec.precompiled_charsmap
    return backend, [normalizers.Precompiled(characters)] if characters else []
