"""`--patch FILE`: any other field of the MPIJob, merged in the way of `kubectl patch`."""

from __future__ import annotations

import json
from typing import Any

import yaml

from trainer import storage
from trainer.cluster import mpijob
from trainer.cluster.mpijob import LAUNCHER, WORKER, Object, dig
from trainer.errors import UsageError


def read(path: str) -> Object:
    try:
        document = yaml.safe_load(storage.read_bytes(path))
        document = json.loads(json.dumps(document, default=str))  # YAML has dates; JSON has none.
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UsageError(f"{path}{line}: not valid YAML: {error.problem}") from None
    except (yaml.YAMLError, RecursionError, TypeError, ValueError):
        document = None
    if not isinstance(document, dict) or document.keys() - {
        "apiVersion",
        "kind",
        "metadata",
        "spec",
    }:
        raise UsageError(
            f"{path} is not a patch. Write part of an MPIJob, starting from `spec:` or "
            "`metadata:`; --dry-run shows the whole."
        )
    return document


def apply(job: Object, changes: Object, path: str) -> Object:
    patched = _merge(job, changes, path, "")
    before, after = _protected(job), _protected(patched)
    for what, value in before.items():
        if after[what] != value:
            raise UsageError(f"{path} may not change {what}.")
    for role in (LAUNCHER, WORKER):
        if mpijob.replicas(patched, role).get("restartPolicy") not in ("Never", "OnFailure"):
            raise UsageError(f"{path}: the operator takes a restartPolicy of Never or OnFailure.")
        for container in mpijob.pod_spec(patched, role)["containers"]:
            if "image" not in container:
                raise UsageError(
                    f"{path} adds a container {container.get('name')!r} with no image. To change "
                    f"the {role.lower()}'s own container, write `name: {role.lower()}`."
                )
    return patched


def _merge(base: Any, change: Any, path: str, where: str) -> Any:
    """Apply a patch: maps merge, null deletes, named lists merge by name, others are replaced."""
    if base is not None and any(isinstance(base, t) != isinstance(change, t) for t in (dict, list)):
        shape = {"dict": "a map", "list": "a list"}.get(type(base).__name__, "a single value")
        raise UsageError(f"{path}: {where[1:]} must be {shape}. --dry-run shows the whole MPIJob.")
    if isinstance(change, dict):
        merged = dict(base or {})
        for key, value in change.items():
            if value is None:
                merged.pop(key, None)
            else:
                merged[key] = _merge(merged.get(key), value, path, f"{where}.{key}")
        return merged
    if isinstance(change, list) and base and all(map(_identity, base)):
        if not all(map(_identity, change)):
            raise UsageError(f"{path}: each item of {where[1:]} needs a name.")
        items = {_identity(item): item for item in base}
        for item in change:
            items[_identity(item)] = _merge(items.get(_identity(item)), item, path, where)
        return list(items.values())
    return change


def _identity(item: Any) -> str:
    return str(dig(item, "mountPath") or dig(item, "name") or "")


def _protected(job: Object) -> dict[str, Any]:
    """The fields that a patch may not change, keyed by the advice to give if it does."""
    return {
        "the kind of object": (job.get("apiVersion"), job.get("kind")),
        "the name: use --name": dig(job, "metadata", "name"),
        "the namespace: use --namespace": dig(job, "metadata", "namespace"),
        "the number of workers: use --workers": mpijob.workers(job),
        "the number of launchers": dig(mpijob.replicas(job, LAUNCHER), "replicas"),
        "GPUs or slots: use --gpus-per-worker or --cpu-only": (
            dig(job, "spec", "slotsPerWorker"),
            mpijob.gpus(job, WORKER),
            mpijob.gpus(job, LAUNCHER),
        ),
        "the command: put the trainer's flags after `--`": (
            dig(mpijob.container(job, LAUNCHER), "args"),
            dig(mpijob.container(job, WORKER), "name"),
        ),
    }
