"""A run as its folder describes it, read without TensorFlow."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from trainer import formats, migrations, storage
from trainer.errors import UsageError

SWEEP = "sweep.json"


@dataclass(frozen=True)
class Run:
    path: str
    config: dict[str, Any]
    summary: dict[str, Any]

    @property
    def settings(self) -> dict[str, Any]:
        return self.config["settings"]

    @property
    def fingerprints(self) -> dict[str, str]:
        return self.config["fingerprints"]

    @property
    def repeat(self) -> tuple[Any, Any]:
        """The seed and the fold, which tell apart the runs of one setting."""
        return self.settings.get("seed"), self.settings.get("fold")

    def source_of(self, split: str) -> Any:
        """A key that is equal for runs that take this split from the same data in the same way."""
        if split in self.fingerprints:
            return self.fingerprints[split]
        return self.fingerprints["train"], *map(self.settings.get, ("dev_fraction", "folds"))

    def rows_of(self, split: str) -> Any:
        """A key that is equal for runs that scored the same rows in this split."""
        held_out = self.config.get("rows", {}).get(split, self.repeat)
        passages = (self.summary.get(split) or {}).get("passages")
        return self.source_of(split), None if split in self.fingerprints else held_out, passages


def read(path: str) -> Run:
    config = _document(path, "config.json")
    if not all(isinstance(config.get(key), dict) for key in ("settings", "fingerprints")):
        raise UsageError(
            f"{path} is not a run folder: it has no config.json with a run's settings. "
            "Give the --output of a training or a sweep."
        )
    formats.check("run folder", config, storage.join(path, "config.json"))
    if summary := _document(path, "summary.json"):
        formats.check("run folder", summary, storage.join(path, "summary.json"))
    return Run(path, config, migrations.scored(summary) or {"status": "unfinished"})


def read_sweep(folder: str) -> dict[str, Any]:
    """The folder's sweep.json; empty if it has none."""
    path = storage.join(folder, SWEEP)
    return formats.decode("sweep", storage.read_bytes(path), path) if storage.exists(path) else {}


def of_sweep(folder: str) -> list[str]:
    """The folders of a sweep's runs, wherever it lies now. None of them need exist yet."""
    paths = (path for trial in read_sweep(folder).get("trials", ()) for path in trial["runs"])
    return [storage.join(folder, *path.split("/")[-2:]) for path in paths]


def _document(folder: str, name: str) -> dict[str, Any]:
    path = storage.join(folder, name)
    return formats.json_object(storage.read_bytes(path), path) if storage.exists(path) else {}
