"""The files that a training command reads, none of which it may replace. No TensorFlow."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import PurePath
from typing import Any

from trainer import storage
from trainer.data import sources
from trainer.models import hub
from trainer.settings import Setting, declared
from trainer.storage import disk
from trainer.training.settings import TrainSettings


def of(settings: Mapping[str, Any]) -> storage.Reads:
    """By flag, from flat settings. Nothing is listed until it is needed."""
    return {
        item.flag: _files(path) if _is_data(item) else _model_files(path, settings["output"])
        for item, path in _paths(settings)
    }


def quotable(settings: Mapping[str, Any]) -> list[str]:
    """Those that hold the user's data, and not a model or the job's settings."""
    paths = (path for item, path in _paths(settings) if _is_data(item) and item.name != "config")
    return [file for path in paths for file in _files(path)]


def _paths(settings: Mapping[str, Any]) -> list[tuple[Setting, str]]:
    known = declared(TrainSettings).items()
    return [(item, settings[name]) for name, item in known if item.path and settings.get(name)]


def _is_data(item: Setting) -> bool:
    return "DIR" not in (item.metavar or "")


def _model_files(model: str, output: str) -> Iterator[str]:
    """A run that is stored in a folder of the model's is no part of the model."""

    def place(path: str) -> PurePath:
        return PurePath(path) if storage.is_remote(path) else disk.real(path)

    for file in hub.own_files(model):
        if not (place(model) in place(output).parents and place(output) in place(file).parents):
            yield file


def _files(path: str) -> Iterator[str]:
    with suppress(storage.NotFound):  # Reading it says so.
        yield from sources.names(path)
