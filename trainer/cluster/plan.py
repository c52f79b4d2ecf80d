"""Turn a trainer command with local paths into a job whose pods can reach its files."""

from __future__ import annotations

import posixpath
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from trainer import storage
from trainer.cluster import (
    advice,
    arguments,
    credentials,
    manifest,
    mpijob,
    network_policy,
    patch,
    pod,
    uploads,
    values,
)
from trainer.cluster.mpijob import Object
from trainer.cluster.settings import VOLUME, Resources, SubmitSettings
from trainer.errors import UsageError, naming_model
from trainer.models import hub
from trainer.settings import Setting, flag
from trainer.storage import paths

_MODELS = ("model", "teacher")  # the settings that take a model folder or a hub name
_KEEP_THE_OUTPUT = (
    "Put `--output s3://BUCKET/PATH` after `--`, or pass --volume-claim NAME with an --output "
    f"under {VOLUME}."
)


@dataclass(frozen=True)
class Command:
    """A trainer command that has passed its own checks."""

    name: str
    argv: list[str]
    given: Mapping[str, Any]  # What the flags and the job file set.
    declared: Mapping[str, Setting]
    resolved: Mapping[str, Any]  # Every setting, defaults included.

    @property
    def is_demo(self) -> bool:
        return self.name == "train" and not self.given.get("train")

    @property
    def has_results(self) -> bool:
        """Whether it writes to `--output`. The other commands only print."""
        return self.name not in ("evaluate", "doctor")

    @property
    def writes_parts(self) -> bool:
        """Whether its ranks each write files to a folder, and so can go on after a stop."""
        is_folder = (self.given.get("output") or "").endswith("/")
        return self.name == "prepare" or (self.name in ("predict", "embed") and is_folder)


@dataclass(frozen=True)
class Plan:
    job: Object
    uploads: list[uploads.Upload]
    warnings: list[str]
    models: dict[str, str]  # By flag, those that are given and are not on a volume.
    command: Command
    data: dict[str, str]  # By flag, the other inputs that are not on a volume.
    isolated: bool = True  # Whether it comes with a NetworkPolicy.

    def to_yaml(self) -> str:
        policy = [network_policy.render(self.job)] * self.isolated
        return "---\n".join(map(manifest.to_yaml, [self.job, *policy]))


def make(chosen: SubmitSettings, command: Command) -> Plan:
    if (command.name == "train" or command.writes_parts) and command.given.get("overwrite"):
        what = "the run" if command.name == "train" else "the finished parts"
        raise UsageError(
            f"--overwrite would discard {what} again at each retry. Remove it, and give a new "
            "--output or delete the old one."
        )
    _check_size(chosen.resources, command)
    changes = patch.read(chosen.job.patch) if chosen.job.patch else {}

    def render(name: str, argv: list[str], output: str | None) -> Object:
        job = manifest.render(chosen, name, [command.name, *argv], output)
        job = patch.apply(job, changes, chosen.job.patch) if chosen.job.patch else job
        credentials.check(job)
        return job

    name = chosen.job.name or _default_name(command, chosen.resources.workers)
    mounts = _mounts(render(name, [], None))
    argv, output = command.argv, command.given.get("output") or ""
    if not output and command.name == "train" and chosen.access.volume_claim:
        output = f"{VOLUME}/runs/{name}"
        argv = arguments.with_value(argv, "--output", output)
    kept = bool(output) and (_in_s3(output) or any(mounts[m] for m in mounts if _below(output, m)))
    if chosen.resources.min_workers and not kept:
        raise UsageError(
            "an elastic job resumes from its checkpoints, so they must outlive any one worker. "
            f"{_KEEP_THE_OUTPUT}"
        )
    warnings = [] if kept else _check_loss(chosen, command)

    folder = _upload_folder(chosen, command)
    if not folder and command.given.get("config") and not _in_s3(command.given["config"]):
        argv = as_flags(command, argv)
    sent = []
    for item, path in _local_inputs(command, list(mounts)):
        if folder:
            with naming_model(item.flag):
                sent.append(uploads.plan(path, folder, is_model=item.name in _MODELS))
            argv = arguments.with_value(argv, item.flag, sent[-1].target)
        elif item.name != "config":
            raise UsageError(_unreachable(command, item, path))
    if "device" in command.declared:
        argv = arguments.with_value(argv, "--device", chosen.resources.device)

    job = render(name, argv, output.rstrip("/") if kept and command.has_results else None)
    if folder or any(isinstance(v, str) and storage.is_remote(v) for v in command.given.values()):
        warnings += advice.on_credentials(job)
    if command.name == "train" and chosen.resources.gpus_per_worker:
        warnings += advice.on_batch(command.resolved["batch_size"], chosen.resources.ranks)
        size = chosen.resources.workers, chosen.resources.ranks
        warnings += advice.on_network(job, *size, command.resolved)
    warnings += advice.on_image(chosen.job.image) if chosen.job.image else ()
    warnings += advice.on_efa(job)
    warnings += advice.on_trackers(job, command.resolved.get("report_to", ()))
    data = {
        item.flag: named
        for name, item in command.declared.items()
        if item.path and name not in ("output", "config") and (named := command.given.get(name))
        if not any(_below(named, mount) for mount in mounts)
    }
    models = {name: data.pop(name) for name in map(flag, _MODELS) if name in data}
    return Plan(job, sent, warnings, models, command, data, chosen.access.network_policy)


def _check_size(resources: Resources, command: Command) -> None:
    if resources.min_workers and not (command.name == "train" or command.writes_parts):
        raise UsageError(
            "--min-workers is for train, prepare, and predict or embed with a folder as --output: "
            f"{command.name} would have nothing to resume from. Remove it, or end --output with a "
            "slash."
        )
    if command.name == "prepare" and resources.gpus_per_worker:
        raise UsageError("prepare uses no GPU. Pass --cpu-only, with --ranks-per-worker N.")
    if command.name == "export" and (resources.ranks > 1 or resources.gpus_per_worker):
        raise UsageError("export runs as one process on the CPU. Pass --cpu-only, for one worker.")


def _default_name(command: Command, workers: int) -> str:
    output = command.given.get("output") or ""
    path = paths.split(output)[1] if _in_s3(output) else output.removeprefix(f"{VOLUME}/")
    if not (command.has_results and path.strip("/")):
        return "demo" if command.is_demo else command.name
    return values.job_name_for_path(path.strip("/"), workers)


def _mounts(job: Object) -> dict[str, bool]:
    """Each folder mounted in a worker, and whether its files outlive the pod."""
    volumes = mpijob.pod_spec(job, mpijob.WORKER).get("volumes", [])
    lasting = {v.get("name") for v in volumes if not v.keys() & {"emptyDir", "ephemeral"}}
    return {
        str(mount["mountPath"]): mount.get("name") in lasting
        for mount in mpijob.container(job, mpijob.WORKER).get("volumeMounts", [])
        if mount.get("mountPath", pod.SHARED_MEMORY) != pod.SHARED_MEMORY
    }


def _below(path: str, mount: str) -> bool:
    return (posixpath.normpath(path) + "/").startswith(mount.rstrip("/") + "/")


def _in_s3(path: str) -> bool:
    """Whether `path` is in S3. Refuses a malformed one, and the URL of any other store."""
    (paths.split if storage.is_remote(path) else paths.check_local)(path)
    return storage.is_remote(path)


def _check_loss(chosen: SubmitSettings, command: Command) -> list[str]:
    if not command.has_results or chosen.access.discard_results:
        return []
    if command.is_demo:
        return [f"the demo's results will vanish with its pods. {_KEEP_THE_OUTPUT}"]
    raise UsageError(
        f"the results would vanish with the pods. {_KEEP_THE_OUTPUT} To run for the log alone, "
        "pass --discard-results."
    )


def _upload_folder(chosen: SubmitSettings, command: Command) -> str | None:
    if given := chosen.access.upload_to:
        if not _in_s3(given):
            raise UsageError(f"--upload-to takes s3://BUCKET/FOLDER, not {given!r}")
        return given
    output = command.given.get("output")
    if not (output and _in_s3(output)):
        return None
    beside = command.name != "train" and command.has_results and paths.split(output)[1]
    return storage.join(posixpath.dirname(output.rstrip("/")) if beside else output, "inputs")


def _local_inputs(command: Command, mounts: list[str]) -> list[tuple[Setting, str]]:
    return [
        (item, path)
        for name, item in command.declared.items()
        if item.path and name != "output" and (path := command.given.get(name))
        if not _in_s3(path) and not (name in _MODELS and hub.is_hub_name(path))
        # The job file was read on this machine, so this machine's is the one that is meant.
        if name == "config" or not any(_below(path, mount) for mount in mounts)
    ]


def _unreachable(command: Command, item: Setting, path: str) -> str:
    through_output = "an S3 --output or " if command.has_results else ""
    return (
        f"the pods cannot read {item.flag} {path}, which is a path on this machine. To have it "
        f"uploaded, give {through_output}--upload-to s3://BUCKET/FOLDER. Or name a file in S3, or "
        f"one under {VOLUME} with --volume-claim."
    )


def as_flags(command: Command, argv: list[str]) -> list[str]:
    """`argv` with a flag for each given setting that it lacks, and so without `--config`."""
    argv = arguments.with_value(argv, "--config")
    present = {word.partition("=")[0] for word in argv}
    for name, value in command.given.items():
        item = command.declared[name]
        negated = f"--no-{item.flag[2:]}"
        if name == "config" or value is None or present & {item.flag, negated}:
            continue
        if item.kind is not bool:
            argv = arguments.with_value(
                argv, item.flag, *map(str, value if item.repeated else [value])
            )
        elif value != item.default:
            argv.append(item.flag if value else negated)
    return argv
