"""What a model folder says of itself: architecture, word pieces and casing. No TensorFlow."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trainer import formats
from trainer.errors import UsageError
from trainer.models import config, hub
from trainer.models.config import BertConfig
from trainer.text.vocabulary import Vocabulary


@dataclass(frozen=True)
class Pretrained:
    config: BertConfig
    vocabulary: Vocabulary


def describe(name: str, lowercase: bool | None = None) -> Pretrained:
    folder = hub.folder(name, weights=False)
    paths = (folder / "config.json", folder / "bert_config.json")
    path = next((path for path in paths if path.exists()), None)
    if path is None:
        raise UsageError(f"--model {name} has no config.json or bert_config.json")
    document = _json(path)
    if "settings" in document and "format_version" in document:
        raise UsageError(
            f"--model {name} is a run that has not saved a model yet. Resume it first."
        )
    architecture = config.parse(document, f"{name}/{path.name}")
    vocabulary = _vocabulary(folder, name, lowercase)
    if len(vocabulary.pieces) > architecture.vocab_size:
        raise UsageError(
            f"--model {name} has {len(vocabulary.pieces):,} word pieces, but its config has "
            f"vocab_size {architecture.vocab_size:,}. The two files are from different models."
        )
    return Pretrained(architecture, vocabulary)


def _vocabulary(folder: Path, name: str, lowercase: bool | None) -> Vocabulary:
    tokenizer = _json(folder / "tokenizer_config.json")
    if (folder / "vocab.txt").exists():
        pieces = _lines(folder / "vocab.txt")
    else:
        fast = _json(folder / "tokenizer.json")
        if fast.get("model", {}).get("type") != "WordPiece":
            raise UsageError(f"--model {name} has no vocab.txt, nor a WordPiece tokenizer.json")
        pieces = sorted(fast["model"]["vocab"], key=fast["model"]["vocab"].get)
    if missing := [piece for piece in ("[UNK]", "[CLS]", "[SEP]") if piece not in pieces]:
        raise UsageError(f"--model {name}: its vocabulary lacks {', '.join(missing)}")
    if lowercase is None:
        lowercase = tokenizer.get("do_lower_case", not _looks_cased(pieces))
    return Vocabulary(
        tuple(pieces),
        lowercase=bool(lowercase),
        strip_accents=tokenizer.get("strip_accents"),
        split_chinese=tokenizer.get("tokenize_chinese_chars", True),
    )


def _looks_cased(pieces: list[str]) -> bool:
    """Google's folders do not record their casing, but an uncased vocabulary has no capitals."""
    words = [piece for piece in pieces if piece.isascii() and piece.isalpha()]
    return sum(not word.islower() for word in words) > 0.01 * len(words)


def _lines(path: Path) -> list[str]:
    try:
        # Not splitlines(): Chinese BERT has U+2028 as a piece.
        return path.read_text(encoding="utf-8-sig").removesuffix("\n").split("\n")
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text") from None


def _json(path: Path) -> dict[str, Any]:
    return formats.json_object(path.read_bytes(), str(path)) if path.exists() else {}
