"""The built-in demo: BERT-Tiny on a few hundred shop messages, model-written and model-labelled."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from trainer.data.settings import ReadSettings
from trainer.errors import FlagError
from trainer.settings import declared, flag

MODEL = "google/bert_uncased_L-2_H-128_A-2"
FILES = {name: str(Path(__file__).parent / f"{name}.jsonl") for name in ("train", "dev")}
NOTICE = (
    "No --train was given, so this is the demo: BERT-Tiny learns the topics of messages to a shop. "
    "The sample is model-written."
)
_DEFAULTS = {"model": MODEL, "epochs": 8, "output": "runs/demo"}
_NEED_DATA = ("task", "model", "dev", "test", "labels", "folds", *declared(ReadSettings))


def settings(given: Mapping[str, Any]) -> dict[str, Any]:
    """The demo's settings under those given, none of which may suggest that data was forgotten."""
    if stray := [flag(name) for name in _NEED_DATA if name in given]:
        raise FlagError(
            f"{', '.join(stray)} without --train: there is nothing to train on. "
            f"Add --train FILE, or remove {'them' if len(stray) > 1 else 'it'} to run the demo."
        )
    return _DEFAULTS | dict(given)
