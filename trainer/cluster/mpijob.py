"""The MPI operator's names, and the way to the parts of an MPIJob."""

from __future__ import annotations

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
    """`value[a][b]…`, or `default` where the way ends early."""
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


def gpus(job: Object, role: str = WORKER) -> str:
    """Of one pod, as a quantity."""
    return str(dig(container(job, role), "resources", "limits", GPU, default=0))


def retries(job: Object) -> int:
    return dig(job, "spec", "runPolicy", "backoffLimit", default=6)  # Kubernetes' default
