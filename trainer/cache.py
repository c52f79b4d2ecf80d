"""The folder for things that can be fetched or computed again."""

from __future__ import annotations

import os
from pathlib import Path

from trainer.errors import UsageError


def cache_folder(name: str) -> Path:
    """A subfolder of `$TRAINER_CACHE`, which defaults to `~/.cache/trainer`."""
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = Path(os.environ.get("TRAINER_CACHE") or user_cache / "trainer") / name
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(
            f"cannot create the cache folder {folder}: {error.strerror}. "
            "Set TRAINER_CACHE to a folder that you can write to."
        ) from error
    return folder
