"""What makes two commands the same run: its settings, data and model, not where they lie."""

from __future__ import annotations

import hashlib
import json
import platform
import re
from contextlib import suppress
from importlib import metadata
from pathlib import PurePosixPath
from typing import Any

from trainer import __version__
from trainer.settings import declared, flag, flatten
from trainer.tasks import registry
from trainer.training.earlier_run import left_open_in
from trainer.training.job import Job
from trainer.training.settings import TrainSettings

_LIBRARIES = ("tensorflow", "horovod", "numpy", "tokenizers", "safetensors")
_DECIDING = {
    k: v for k, v in declared(TrainSettings).items() if not (v.may_change_on_resume or v.path)
}


def describe(job: Job, weights_digest: str) -> dict[str, Any]:
    """The content of the run's `config.json`, given the hash of the weights that it starts from."""
    model = json.dumps([weights_digest, job.pretrained.vocabulary.fingerprint])
    versions = {"trainer": __version__, "python": platform.python_version()}
    for name in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return {
        "settings": flatten(job.settings),
        "automatic": list(job.automatic),
        "model_commit": job.pretrained.location.commit,
        "fingerprints": job.corpus.fingerprints
        | {k: _sha256(json.dumps(v)) for k, v in job.task.fingerprints().items() if v}
        | (job.teacher.fingerprints if job.teacher else {})
        | {"model": _sha256(model)},
        "rows": {
            name: split.digest()
            for name, split in (job.corpus.splits | job.training_splits).items()
        },
        "steps": job.steps,
        "steps_per_epoch": job.plan.steps_per_epoch,
        "labels": list(job.corpus.labels),
        "versions": versions,
    }


def differences(stored: dict[str, Any], wanted: dict[str, Any]) -> list[str]:
    """Where both commands left a setting to the trainer, another choice makes no other run."""
    before, now, chosen = _deciding(stored), _deciding(wanted), earlier_choices(stored, wanted)
    if all(each["head_learning_rate"] in (None, each["learning_rate"]) for each in (before, now)):
        del now["head_learning_rate"]
    found = [
        f"{flag(name)} was {_shown(before[name])} and is now {_shown(now[name])}"
        for name in now
        if before[name] != now[name] and name not in chosen
    ]
    before, now = stored["fingerprints"], wanted["fingerprints"]
    for name in sorted(before.keys() | now.keys()):
        if name == "model" and stored["settings"]["layers"] != wanted["settings"]["layers"]:
            continue
        if before.get(name) != now.get(name):
            paths = [_shown(config["settings"].get(name)) for config in (stored, wanted)]
            found.append(
                f"{flag(name)}: the content of {paths[0]} has changed"
                if paths[0] == paths[1]
                else f"{flag(name)} was {paths[0]} and is now {paths[1]}"
            )
    return found


def earlier_choices(stored: dict[str, Any], wanted: dict[str, Any]) -> dict[str, Any]:
    """What the trainer chose for the `stored` run, where it would choose otherwise today."""
    before, now = _deciding(stored), _deciding(wanted)
    chosen = left_open_in(stored) & left_open_in(wanted)
    return {name: before[name] for name in now if name in chosen and before[name] != now[name]}


def key(config: dict[str, Any]) -> str:
    """A hash of the run. It leaves out settings at their defaults, so a release may add one."""

    def usual(name: str) -> Any:
        return _when_not_stored(name) if _default(name) is None else _default(name)

    changed = {name: value for name, value in _deciding(config).items() if value != usual(name)}
    return _sha256(json.dumps([changed, config["fingerprints"]], sort_keys=True))


def default_output(config: dict[str, Any]) -> str:
    """Such as `runs/divorce-train-3fa9c1d2`, so that the same command finds its run again."""
    path = PurePosixPath(config["settings"]["train"])
    stem = path.name.partition(".")[0]
    words = re.findall(r"\w+", f"{path.parent.name} {stem}" if len(stem) <= 5 else stem)
    return "runs/" + "-".join([*words, key(config)[:8]])


def _deciding(config: dict[str, Any]) -> dict[str, Any]:
    values = {name: config["settings"].get(name, _when_not_stored(name)) for name in _DECIDING}
    foreign = registry.foreign_options(values["task"])
    values |= {name: _default(name) for name in foreign & values.keys()}
    return values | {"epochs": None} if values["max_steps"] else values


def _default(name: str) -> Any:
    return [] if _DECIDING[name].repeated else _DECIDING[name].default


def _when_not_stored(name: str) -> Any:
    earlier = _DECIDING[name].earlier_default
    return _default(name) if earlier is None else earlier


def _shown(value: Any) -> str:
    return "unset" if value in (None, []) else str(value)


def _sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
