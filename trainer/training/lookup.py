"""Finds a command's run folder, and how the run in it began if an earlier release started it."""

from __future__ import annotations

import dataclasses
import os
from typing import Any

from trainer import console, storage
from trainer.errors import UsageError
from trainer.settings import changed, flag
from trainer.training import identity
from trainer.training.job import Begun, Job
from trainer.training.run_folder import RunFolder


def find(job: Job, weights_digest: str) -> tuple[str, Begun]:
    """Changes nothing in the folder. Usually `Begun` is empty."""
    if job.pretrained.version_1_vocabulary is not None:
        # Format version 1 ignored the model's `tokenizer.json`, and so had another fingerprint.
        pretrained = job.pretrained.as_in_version_1()
        settings = changed(job.settings, lowercase=pretrained.vocabulary.lowercase)
        then = dataclasses.replace(job, pretrained=pretrained, settings=settings)
        path, config, stored = _look(then, weights_digest)
        if stored and stored["fingerprints"].get("model") == config["fingerprints"]["model"]:
            return path, Begun(True, _kept(job, stored, config))
    path, config, stored = _look(job, weights_digest)
    return path, Begun(False, _kept(job, stored, config) if stored else {})


def _look(job: Job, weights_digest: str) -> tuple[str, dict[str, Any], dict[str, Any] | None]:
    """The job's folder, its config, and the config of the run that it would resume."""
    config, run = identity.describe(job, weights_digest), job.settings.run
    # A task's defaults stay out of the name, so a new one does not hide the runs from before it.
    given = config["settings"] | dict.fromkeys(job.task_defaults)
    path = run.output or identity.default_output(config | {"settings": given})
    _check_not_replaced("--model", job.settings.model.model, path)
    if teacher := job.settings.distillation.teacher:
        _check_not_replaced("--teacher", teacher, path)
    try:
        return path, config, None if run.overwrite else RunFolder(path).stored_config()
    except UsageError:  # Opening the folder will say what to do about it.
        return path, config, None


def _kept(job: Job, stored: dict[str, Any], config: dict[str, Any]) -> dict[str, Any]:
    """The settings that the command leaves open, and that the stored run had set otherwise."""
    kept = identity.earlier_defaults(stored, config, job.task_defaults)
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
