"""`modules.json`, in which sentence-transformers lists the parts of a model and their folders."""

from __future__ import annotations

import json
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from trainer.errors import UsageError

LIST, CONFIG = "modules.json", "config_sentence_transformers.json"
ENCODER_CONFIG = "sentence_*_config.json"  # Early releases put the architecture in its name.
FILES = (LIST, CONFIG, ENCODER_CONFIG)


class Module(NamedTuple):
    kind: str  # the name of a class of sentence-transformers; of any other, its whole path
    path: str


def parse(data: bytes, where: str) -> list[Module]:
    try:
        found = [
            Module(_kind(each["type"]), "/".join(PurePosixPath(each["path"]).parts))
            for each in json.loads(data)
        ]
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UsageError(f"{where} is damaged ({error!r}). Copy the model again.") from None
    if any(each.path.startswith("/") or ".." in each.path.split("/") for each in found):
        raise UsageError(f"{where} names a folder outside the model's own")
    return found


def listed(root: Path) -> list[Module]:
    """Empty if the list is absent or damaged: the encoder can be used without it."""
    with suppress(OSError, UsageError):
        return parse((root / LIST).read_bytes(), LIST)
    return []


def encoder_path(root: Path) -> str:
    """Such as `0_Transformer` in the older layout; empty where the encoder is in `root` itself."""
    paths = [module.path for module in listed(root)[:1]]
    return next((path for path in paths if (root / path / "config.json").exists()), "")


def _kind(name: str) -> str:
    return name.rpartition(".")[2] if name.startswith("sentence_transformers.") else name
