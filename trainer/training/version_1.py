"""Recognise a run that format version 1 began, so that it resumes with the same token ids."""

from __future__ import annotations

import dataclasses

from trainer import formats, storage
from trainer.errors import UsageError
from trainer.models import weights
from trainer.settings import changed
from trainer.training import identity
from trainer.training.job import Job
from trainer.training.run_folder import CONFIG


def began_with_other_ids(job: Job) -> bool:
    """Whether the job's run folder holds a run that ignored the model's `tokenizer.json`."""
    if job.pretrained.version_1_vocabulary is None or job.settings.run.overwrite:
        return False
    pretrained = job.pretrained.as_in_version_1()
    settings = changed(job.settings, lowercase=pretrained.vocabulary.lowercase)
    then = dataclasses.replace(job, pretrained=pretrained, settings=settings)
    config = identity.describe(then, weights.load(pretrained.location, job.config))
    path = storage.join(settings.run.output or identity.default_output(config), CONFIG)
    if not storage.exists(path):
        return False
    try:
        stored = formats.json_object(storage.read_bytes(path), path)
    except UsageError:  # Opening the run folder will say what to do about it.
        return False
    return stored.get("fingerprints", {}).get("model") == config["fingerprints"]["model"]
