"""Finds a command's run folder, and how the run in it began if an earlier release started it."""

from __future__ import annotations

import dataclasses
import glob
import os
from typing import Any, NamedTuple

from trainer import console, storage
from trainer.errors import UsageError
from trainer.settings import changed, flag
from trainer.training import identity
from trainer.training.job import Job
from trainer.training.preparation import Begun
from trainer.training.run_folder import RunFolder


class Found(NamedTuple):
    path: str
    begun: Begun = Begun()  # Usually it is empty.
    is_new: bool = True


def find(job: Job, weights_digest: str) -> Found:
    """Changes nothing in the folder."""
    if job.pretrained.version_1_vocabulary is not None:
        # Format version 1 ignored the model's `tokenizer.json`, and so had another fingerprint.
        pretrained = job.pretrained.as_in_version_1()
        settings = changed(job.settings, lowercase=pretrained.vocabulary.lowercase)
        then = dataclasses.replace(job, pretrained=pretrained, settings=settings)
        path, config, stored = _look(then, weights_digest)
        if stored and stored["fingerprints"].get("model") == config["fingerprints"]["model"]:
            return Found(path, Begun(True, _kept(job, stored, config)), is_new=False)
    path, config, stored = _look(job, weights_digest)
    return Found(path, Begun(False, _kept(job, stored, config)), False) if stored else Found(path)


def _look(job: Job, weights_digest: str) -> tuple[str, dict[str, Any], dict[str, Any] | None]:
    """The job's folder, its config, and the config of the run that it would resume."""
    config, run = identity.describe(job, weights_digest), job.settings.run
    path = run.output or _default_folder(config)
    _check_not_replaced("--model", job.settings.model.model, path)
    if teacher := job.settings.distillation.teacher:
        _check_not_replaced("--teacher", teacher, path)
    return path, config, None if run.overwrite else _stored(path)


def _default_folder(config: dict[str, Any]) -> str:
    """A run that began with other defaults has another hash in its name."""
    path = identity.default_output(config)
    for other in (path, *sorted(glob.glob(f"{path.rpartition('-')[0]}-{'?' * 8}"))):
        if (stored := _stored(other)) and not identity.differences(stored, config):
            return other
    return path


def _stored(path: str) -> dict[str, Any] | None:
    try:
        return RunFolder(path).stored_config()
    except UsageError:  # Opening the folder will say what to do about it.
        return None


def _kept(job: Job, stored: dict[str, Any], config: dict[str, Any]) -> dict[str, Any]:
    """The settings that the command leaves open, and that the stored run had set otherwise."""
    if identity.differences(stored, config):
        return {}  # Opening the folder will list them.
    kept = identity.earlier_choices(stored, config)
    began_plain = stored["settings"].get("kernels", "plain") == "plain"
    if began_plain and job.tuning.fused and job.settings.machine.kernels == "auto":
        kept["kernels"] = "plain"
    for name, value in kept.items():
        how = "unset" if value is None else f"set to {value}"
        console.say(f"This run began with {flag(name)} {how}, and keeps it.")
    return kept


def _check_not_replaced(option: str, model: str, output: str) -> None:
    def real(path: str) -> str:
        return os.path.realpath(os.path.expanduser(path))

    if real(model) in (real(output), real(storage.join(output, "model"))):
        raise UsageError(
            f"{option} {model} is in --output, and the run would replace the weights that it "
            "starts from. Choose another --output."
        )
