"""Lets a run resume with the default that it began with, after a release has changed that."""

from __future__ import annotations

from typing import Any

from trainer import console
from trainer.models import weights
from trainer.settings import declared, flatten
from trainer.training import identity
from trainer.training.job import Job
from trainer.training.run_folder import RunFolder
from trainer.training.settings import TaskOptions, TrainSettings


def to_keep(job: Job) -> dict[str, Any]:
    """The settings to change so that the job is the run in its folder. Usually there are none."""
    given, run = flatten(job.settings), job.settings.run
    foreign = declared(TaskOptions).keys() - job.settings.spec.option_names
    changed = [
        item
        for name, item in declared(TrainSettings).items()
        if item.earlier_default is not None and given[name] == item.default and name not in foreign
    ]
    if run.overwrite or not changed:
        return {}
    path = run.output or identity.default_output(
        identity.describe(job, weights.load(job.pretrained.location, job.config))
    )
    stored = RunFolder(path).stored_settings()
    kept: dict[str, Any] = {}
    for item in changed if stored else ():
        if stored.get(item.name, item.earlier_default) == item.earlier_default:
            console.say(
                f"This run began with {item.flag} set to {item.earlier_default}, and keeps it."
            )
            kept |= {item.name: item.earlier_default, "output": path}
    return kept
