"""The MPI operator's names, and accessors for the parts of an MPIJob."""

from __future__ import annotations

import copy
from typing import Any

Object = dict[str, Any]  # Any Kubernetes object, as JSON.

GROUP, PLURAL = "kubeflow.org", "mpijobs"
API_VERSION = f"{GROUP}/v2beta1"
LAUNCHER, WORKER = "Launcher", "Worker"
NAME_LABEL = "training.kubeflow.org/job-name"
ROLE_LABEL = "training.kubeflow.org/job-role"
QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
MANAGED_BY = {"app.kubernetes.io/managed-by": "trainer"}
OUTPUT_ANNOTATION = "trainer/output"
GPU = "nvidia.com/gpu"


def dig(value: Any, *keys: str | int, default: Any = None) -> Any:
    """`value[a][b]…`, or `default` if a key is missing or the value is null."""
    for key in keys:
        try:
            value = value[key]
        except (LookupError, TypeError):
            return default
    return default if value is None else value


def name(thing: Object) -> str:
    return thing["metadata"]["name"]


def output(job: Object) -> str | None:
    """Where the results go, if they outlive the pods."""
    return dig(job, "metadata", "annotations", OUTPUT_ANNOTATION)


def replicas(job: Object, role: str) -> Object:
    return dig(job, "spec", "mpiReplicaSpecs", role, default={})


def pod_spec(job: Object, role: str) -> Object:
    return dig(replicas(job, role), "template", "spec", default={})


def container(job: Object, role: str) -> Object:
    return dig(pod_spec(job, role), "containers", 0, default={})


def workers(job: Object) -> int:
    return dig(replicas(job, WORKER), "replicas", default=0)


def with_workers(job: Object, count: int) -> Object:
    resized = copy.deepcopy(job)
    replicas(resized, WORKER)["replicas"] = count
    return resized


def min_workers(job: Object) -> int | None:
    """The size under which an elastic job waits. None for a job of fixed size."""
    match container(job, LAUNCHER).get("command"):
        case [*_, "elastic", str(count)] if count.isdecimal():
            return int(count)
    return None


def has_standard_image(job: Object) -> bool:
    """Whether the workers' image has a tag as `make images` gives."""
    return container(job, WORKER).get("image", "").partition("@")[0].endswith(("-cpu", "-gpu"))


def gpus(job: Object, role: str = WORKER) -> str:
    """The GPU limit of one pod, as a Kubernetes quantity."""
    return str(dig(container(job, role), "resources", "limits", GPU, default=0))


def retries(job: Object) -> int:
    return dig(job, "spec", "runPolicy", "backoffLimit", default=6)  # Kubernetes' default
