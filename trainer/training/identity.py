"""What makes two commands the same run: its settings, data and model, not where they lie.

The functions take the content of a run's `config.json`.
"""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Collection
from pathlib import PurePosixPath
from typing import Any

from trainer.settings import declared, flag, flatten, left_open
from trainer.tasks import registry
from trainer.training.settings import TrainSettings

_DECIDING = {
    k: v for k, v in declared(TrainSettings).items() if not (v.may_change_on_resume or v.path)
}
_DEFAULTS: dict[str, Any] = {k: [] if v.repeated else v.default for k, v in _DECIDING.items()}
_OF_THE_MODEL = {"layers", "lowercase", "dropout"}  # They are read from its files, not chosen.


def automatic(settings: TrainSettings) -> set[str]:
    """The settings that a command leaves to the trainer."""
    return {*left_open(settings), *["precision"] * (settings.machine.precision == "auto")}


def kept(stored: dict[str, Any], settings: TrainSettings) -> dict[str, Any]:
    """What the trainer chose when the run began, and the command leaves open again.

    Nothing, if its flags show that it asks for another run.
    """
    before, now = _deciding(stored["settings"]), flatten(settings)
    found = {k: before[k] for k in (_open(stored) & automatic(settings)) - _OF_THE_MODEL}
    given = {name for name in _DECIDING if now[name] != _DEFAULTS[name]} - automatic(settings)
    return {} if _other_settings(before, now | found, given) else found


def differences(stored: dict[str, Any], wanted: dict[str, Any]) -> list[str]:
    """Where both commands left a setting to the trainer, another choice makes no other run."""
    chosen = (_open(stored) & _open(wanted)) - {"lowercase", "dropout"}
    before, now = (_deciding(config["settings"]) for config in (stored, wanted))
    found = _other_settings(before, now, _DECIDING.keys() - chosen)
    before, now = stored["fingerprints"], wanted["fingerprints"]
    for name in sorted(before.keys() | now.keys()):
        if before.get(name) != now.get(name) and not (name == "model" and "layers" in found):
            paths = [_shown(config["settings"].get(name)) for config in (stored, wanted)]
            found[name] = (
                f"{flag(name)}: the content of {paths[0]} has changed"
                if paths[0] == paths[1]
                else f"{flag(name)} was {paths[0]} and is now {paths[1]}"
            )
    return list(found.values())


def key(config: dict[str, Any]) -> str:
    """A hash of the run. It leaves out settings at their defaults, so a release may add one."""
    usual = {k: _DECIDING[k].earlier_default if v is None else v for k, v in _DEFAULTS.items()}
    changed = {k: v for k, v in _deciding(config["settings"]).items() if v != usual[k]}
    if "calibrate" in config.get("automatic", ()):  # A run that began without it keeps its key.
        changed.pop("calibrate", None)
    return fingerprint([changed, config["fingerprints"]], sort_keys=True)


def fingerprint(value: Any, sort_keys: bool = False) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=sort_keys).encode()).hexdigest()


def default_output(config: dict[str, Any]) -> str:
    """Such as `runs/divorce-train-3fa9c1d2`, so that the same command finds its run again."""
    path = PurePosixPath(config["settings"]["train"])
    stem = path.name.partition(".")[0]
    words = re.findall(r"\w+", f"{path.parent.name} {stem}" if len(stem) <= 5 else stem)
    return "runs/" + "-".join([*words, key(config)[:8]])


def _open(config: dict[str, Any]) -> set[str]:
    unset = {name for name in _DECIDING if config["settings"].get(name) is None}
    return unset | _DECIDING.keys() & config.get("automatic", ())


def _deciding(settings: dict[str, Any]) -> dict[str, Any]:
    foreign = registry.foreign_options(settings["task"])
    values = {k: v if k in foreign else settings.get(k, v) for k, v in _DEFAULTS.items()}
    return values | {"epochs": None} if values["max_steps"] else values


def _other_settings(
    before: dict[str, Any], now: dict[str, Any], names: Collection[str]
) -> dict[str, str]:
    """Those of the `names` that differ, each in words."""
    moot = {"epochs"} if before["max_steps"] and now["max_steps"] else set()
    if all(each["head_learning_rate"] in (None, each["learning_rate"]) for each in (before, now)):
        moot.add("head_learning_rate")
    return {
        name: f"{flag(name)} was {_shown(before[name])} and is now {_shown(now[name])}"
        for name in _DECIDING
        if name in names and name not in moot and before[name] != now[name]
    }


def _shown(value: Any) -> str:
    return "unset" if value in (None, []) else str(value)
