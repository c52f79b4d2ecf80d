"""The cluster job of each of a sweep's runs, made without asking a cluster."""

from __future__ import annotations

import hashlib
import json
from dataclasses import replace

from trainer import settings, storage
from trainer.cluster import plan, values
from trainer.cluster.settings import SubmitSettings
from trainer.errors import UsageError
from trainer.sweep.grid import DECLARED, Run
from trainer.sweep.record import Record


def make(chosen: SubmitSettings, record: Record, run: Run) -> plan.Plan:
    """The job's name ends in a hash of the run, by which a sweep that resumes knows its jobs."""
    grid = record.grid
    if not storage.is_remote(grid.output):
        raise UsageError(
            "a sweep reads the results of its jobs, so it needs --output s3://BUCKET/PATH."
        )
    if grid.options.ranks > 1:
        raise UsageError(
            "--ranks is for a sweep on this machine. Remove it: the flags before `--` give each "
            "job its size."
        )
    if (device := run.given.get("device", "auto")) not in ("auto", chosen.resources.device):
        raise UsageError(
            f"the sweep sets the device to {device}, which contradicts the request before `--`. "
            "Remove that setting to leave the choice to submit."
        )
    digest = hashlib.sha256(json.dumps([run.path, record.identity(run)]).encode()).hexdigest()
    prefix = values.job_name(chosen.job.name or grid.output.rstrip("/").rpartition("/")[2])
    job = replace(chosen.job, name=f"{prefix[:40].rstrip('-')}-{digest[:8]}")
    inputs = chosen.access.upload_to or storage.join(grid.output, "inputs")  # One copy for all.
    chosen = replace(chosen, job=job, access=replace(chosen.access, upload_to=inputs))
    command = plan.Command("train", [], run.settings, DECLARED, settings.flatten(run.resolved))
    return plan.make(chosen, replace(command, argv=plan.as_flags(command, [])))
