"""A sweep goes on with the defaults that it began with, or its runs would not compare."""

from __future__ import annotations

from typing import Any

from trainer import storage
from trainer.report import runs as stored_runs
from trainer.sweep.grid import DECLARED, Grid
from trainer.tasks import registry

_HEADS = ("cls", "crf")  # the defaults in format 1


def defaults(stored: dict[str, Any], grid: Grid) -> dict[str, Any]:
    """Those that differ from today's, for the sweep with this `sweep.json`."""
    if stored.get("format_version") != 1:
        return stored.get("defaults", {})
    for path in stored_runs.of_sweep(grid.output):
        if storage.exists(storage.join(path, "config.json")):
            return _of_format_1(stored_runs.read(path).settings, grid)
    return {}


def _of_format_1(settings: dict[str, Any], grid: Grid) -> dict[str, Any]:
    """From the settings of one of its runs. A head's rate of None stands for the encoder's."""
    found = {name: item.earlier_default for name, item in DECLARED.items()}
    found = {name: value for name, value in found.items() if value is not None}
    heads = registry.find(settings["task"]).heads
    found |= {"head": next(filter(_HEADS.count, heads), heads[0]), "head_learning_rate": None}
    chosen = settings.keys() - grid.runs[0].given.keys()
    foreign = registry.foreign_options(settings["task"])
    return {k: settings[k] if k in chosen else v for k, v in found.items() if k not in foreign}
