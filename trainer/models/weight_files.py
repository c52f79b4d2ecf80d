"""Which of a folder's files hold its weights: those that transformers would load, and no others."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path

from trainer import formats
from trainer.errors import UsageError

_INDEX = ".index.json"
_WHOLE = [name + end for name in ("model.safetensors", "pytorch_model.bin") for end in ("", _INDEX)]
OF_ADAPTER = ("adapter_model.safetensors", "adapter_model.bin")
NAMES = (*_WHOLE, *OF_ADAPTER)


def find(folder: Path, fetch: Callable[[list[str]], None] = lambda names: None) -> list[Path]:
    """The first of `NAMES` that is there, or its shards. `fetch` may bring files by their names."""
    config = formats.json_file(folder / "config.json")
    for name in _inside(folder, [own]) if (own := config.get("transformers_weights")) else NAMES:
        fetch([name])
        if not (folder / name).exists():
            continue
        if not name.endswith(_INDEX):
            return [folder / name]
        shards = formats.json_file(folder / name).get("weight_map")
        if not isinstance(shards, dict):
            raise UsageError(f"{folder / name} has no weight_map. Download it again.")
        fetch(names := _inside(folder, list(shards.values())))
        return [folder / name for name in names]
    return []


def quantised(where: str) -> UsageError:
    """Such weights mean nothing without their scales, which each library stores in its own way."""
    return UsageError(
        f"{where} is of a quantised model, which the trainer does not read. Use the model that it "
        "was made from; --precision int8 quantises that for prediction."
    )


def _inside(folder: Path, names: list[object]) -> list[str]:
    found = sorted({os.path.normpath(str(name)) for name in names})
    for name in found:
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise UsageError(f"{folder} names weights outside itself: {name}. Use another copy.")
    return found
