"""A model folder of format 1."""

from __future__ import annotations

import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from trainer import formats
from trainer.errors import UsageError
from trainer.text import files, wordpiece
from trainer.text.vocabulary import Vocabulary

_UNUSED = {"rules": "", "tagging": None, "lstm_depth": 0}  # It wrote them for every task.


def card(stored: dict[str, Any]) -> dict[str, Any]:
    """The content of `trainer.json`."""
    return {key: value for key, value in stored.items() if (key, value) not in _UNUSED.items()}


def reads_pieces_only(card: dict[str, Any]) -> bool:
    """Whether the model was trained on the ids of `vocab.txt`, whatever other files it has."""
    return card.get("format_version") == 1


def vocabulary(folder: Path, lowercase: bool | None) -> Vocabulary:
    """Its tokenizer was BERT's usual one, on the pieces of `vocab.txt` or of `tokenizer.json`."""
    config = formats.json_file(folder / files.CONFIG)
    if (folder / files.PIECES).exists():
        pieces = files.lines(folder / files.PIECES)
    else:
        model = formats.json_file(folder / files.DEFINITION).get("model", {})
        ids = model["vocab"] if model.get("type") == "WordPiece" else {}
        pieces = sorted(ids, key=ids.__getitem__)
    if missing := [piece for piece in wordpiece.REQUIRED if piece not in pieces]:
        raise UsageError(f"{folder}: its vocabulary lacks {', '.join(missing)}")
    if lowercase is None:
        lowercase = config.get("do_lower_case", not wordpiece.looks_cased(pieces))
    options = config.get("strip_accents"), config.get("tokenize_chinese_chars", True)
    return wordpiece.from_pieces(pieces, bool(lowercase), *options)


def with_its_fingerprint(own: Vocabulary, folder: Path, lowercase: bool | None) -> Vocabulary:
    """A tokenizer that gives the same ids as in format 1 is still known by its pieces alone."""

    def essence(each: Vocabulary) -> list[Any]:
        document = json.loads(each.definition)
        parts = [document[part] for part in ("added_tokens", "pre_tokenizer", "model")]
        for template in (each.single, each.pair):
            parts += [template.ids.tolist(), template.types.tolist()]
        return [*parts, each.normalizers, each.roles]

    with suppress(UsageError):
        if essence(own) == essence(old := vocabulary(folder, lowercase)):
            return replace(old, keeps_end=own.keeps_end)
    return own
