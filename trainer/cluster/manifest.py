"""The MPIJob for a command. One request gives the GPU limit, the slots, `-np` and `--device`."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import yaml

from trainer import __version__
from trainer.cluster import mpijob, placement, pod, values
from trainer.cluster.mpijob import Object
from trainer.cluster.settings import VOLUME, SubmitSettings

_RETRIES = 3
# PyYAML would leave 3e-5 and y bare, which Go's YAML reads as a number and as true.
_AMBIGUOUS = re.compile(r"[-+.]*\d[\d.e_+-]*$|0[xob]|[yn]$", re.IGNORECASE)


def render(chosen: SubmitSettings, name: str, argv: Sequence[str], output: str | None) -> Object:
    """The MPIJob that runs `python -m trainer ARGV` on every rank."""
    values.check_job_name(name, chosen.resources.workers)
    queue, retries = chosen.placement.queue, chosen.job.retries
    if queue:
        values.check_label_value("--queue", queue)
    if retries is None:
        retries = 0 if argv[:1] == ["doctor"] else _RETRIES
    labels = values.metadata("--label", chosen.job.label) | mpijob.MANAGED_BY
    annotations = values.metadata("--annotation", chosen.job.annotation)

    def replicas(count: int, restart: str, spec: Object) -> Object:
        metadata = {"labels": labels, "annotations": _undisturbed(chosen) | annotations}
        template = {"metadata": metadata, "spec": spec}
        return {"replicas": count, "restartPolicy": restart, "template": template}

    least = chosen.resources.min_workers
    # An elastic job's launcher does its own waiting, for fewer than all workers.
    creation = "AtStartup" if least else "WaitForWorkersReady"
    return _without_blanks(
        {
            "apiVersion": mpijob.API_VERSION,
            "kind": "MPIJob",
            "metadata": {
                "name": name,
                "namespace": chosen.cluster.namespace,
                "labels": labels | {mpijob.QUEUE_LABEL: queue},
                "annotations": annotations | {mpijob.OUTPUT_ANNOTATION: output},
            },
            "spec": {
                "slotsPerWorker": chosen.resources.slots,
                "mpiImplementation": "OpenMPI",
                "launcherCreationPolicy": creation,
                "sshAuthMountPath": pod.KEY_FOLDER,
                "runPolicy": {
                    # Frees the workers' GPUs. The launcher's pods stay, and with them the log.
                    "cleanPodPolicy": "All",
                    "backoffLimit": retries,
                    "activeDeadlineSeconds": _seconds("--deadline", chosen.job.deadline),
                    "ttlSecondsAfterFinished": _seconds("--ttl", chosen.job.ttl),
                    # A gang scheduler would otherwise wait for room for all workers.
                    "schedulingPolicy": {"minAvailable": least and least + 1},
                    "suspend": True if queue else None,
                },
                "mpiReplicaSpecs": {
                    # Each try is a new pod, so that the logs of the earlier ones remain.
                    mpijob.LAUNCHER: replicas(1, "Never", _launcher(chosen, argv)),
                    # The operator never replaces a worker that failed, as one out of memory does.
                    mpijob.WORKER: replicas(
                        chosen.resources.workers, "OnFailure", _worker(chosen, name)
                    ),
                },
            },
        }
    )


def to_yaml(document: Object) -> str:
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=96)


class _Dumper(yaml.SafeDumper):
    """Writes lists of words on one line, and quotes all that Kubernetes could take for a number."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_data(self, data: Any) -> yaml.Node:
        node = super().represent_data(data)
        if isinstance(node, yaml.SequenceNode):
            node.flow_style = all(isinstance(item, str) for item in data)
        elif isinstance(node, yaml.ScalarNode) and isinstance(data, str) and _AMBIGUOUS.match(data):
            node.style = "'"
        return node


def _undisturbed(chosen: SubmitSettings) -> Object:
    """Annotations that keep autoscalers from moving a pod just to pack nodes more tightly."""
    if chosen.placement.gke_autopilot and chosen.placement.spot:
        return {}  # Autopilot reads the first as a request for a node that is not taken away.
    return {
        "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
        "karpenter.sh/do-not-disrupt": "true",
    }


def _seconds(flag: str, text: str | None) -> int | None:
    return values.seconds(flag, text) if text else None


def _launcher(chosen: SubmitSettings, argv: Sequence[str]) -> Object:
    mpirun = ["mpirun", "-np", str(chosen.resources.ranks), "--hostfile", pod.HOSTFILE]
    mpirun += ["--bind-to", "none", "--map-by", "slot"]
    least = chosen.resources.min_workers
    container = {
        "command": [*pod.ENTRY, *(["elastic", str(least)] if least else ["launcher"])],
        "args": [_literal(word) for word in (*mpirun, "python", "-m", "trainer", *argv)],
        "env": _variables(values.variables(chosen.access.env)),
        "resources": {
            "requests": {"cpu": "100m", "memory": "256Mi"},
            "limits": {"cpu": "1", "memory": "1Gi"},
        },
    }
    where = placement.for_launcher(chosen.placement, gpus=not chosen.resources.cpu_only)
    return _pod(chosen, "launcher", container) | where


def _worker(chosen: SubmitSettings, name: str) -> Object:
    resources, access = chosen.resources, chosen.access
    needs = {"cpu": resources.cores, "memory": resources.worker_memory}
    needs |= (
        {"ephemeral-storage": resources.ephemeral_storage} if resources.ephemeral_storage else {}
    )
    needs |= dict(map(values.resource, resources.resource))
    # A pod without a GPU limit may see every GPU of its node.
    hidden = values.HIDDEN_GPUS if resources.cpu_only else {}
    volumes: dict[str, Object] = {
        pod.SHARED_MEMORY: {"name": "shared-memory", "emptyDir": {"medium": "Memory"}}
    }
    if access.volume_claim:
        claim = {"claimName": access.volume_claim}
        volumes[VOLUME] = {"name": "data", "persistentVolumeClaim": claim}
    container = {
        "command": [*pod.ENTRY, "worker"],
        "env": _variables(values.variables(access.env) | hidden),
        "envFrom": [{"secretRef": {"name": secret}} for secret in access.env_from_secret],
        # Ranks size their thread pools by the CPU limit.
        "resources": {"requests": needs, "limits": needs | {mpijob.GPU: resources.gpus_per_worker}},
        "readinessProbe": {"tcpSocket": {"port": pod.SSH_PORT}, "periodSeconds": 3},
        "lifecycle": {"preStop": {"exec": {"command": [*pod.ENTRY, "drain"]}}},
        "volumeMounts": [{"name": v["name"], "mountPath": path} for path, v in volumes.items()],
    }
    spec = _pod(chosen, "worker", container)
    spec["volumes"] = list(volumes.values())
    if access.volume_claim:
        spec["securityContext"] |= {"fsGroup": pod.USER_ID, "fsGroupChangePolicy": "OnRootMismatch"}
    return spec | placement.for_worker(chosen.placement, name, gpus=not resources.cpu_only)


def _pod(chosen: SubmitSettings, role: str, container: Object) -> Object:
    """The pod spec common to both roles, which meets the `restricted` Pod Security level."""
    image = chosen.job.image or f"trainer:{__version__}-{chosen.resources.device}"
    values.check_image(image)
    confined = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    # A node would keep running the code that a tag stood for when it first pulled it.
    may_move = values.names_registry(image) and not re.search(r"^localhost/|@", image)
    named = {"name": role, "image": image, "imagePullPolicy": "Always" if may_move else None}
    return {
        "containers": [{**named, **container, "securityContext": confined}],
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": pod.USER_ID,
            "runAsGroup": pod.USER_ID,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "priorityClassName": chosen.placement.priority_class,
        "serviceAccountName": chosen.access.service_account,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "imagePullSecrets": [{"name": name} for name in chosen.access.image_pull_secret],
        "terminationGracePeriodSeconds": pod.GRACE_SECONDS,
    }


def _variables(variables: dict[str, str]) -> list[Object]:
    return [{"name": name, "value": _literal(value)} for name, value in variables.items()]


def _literal(text: str) -> str:
    """Escape `$`, since Kubernetes expands `$(NAME)` in arguments and variables."""
    return text.replace("$", "$$")


def _without_blanks(value: Any) -> Any:
    if isinstance(value, list):
        return [_without_blanks(item) for item in value]
    if not isinstance(value, dict):
        return value
    cleaned = {key: _without_blanks(item) for key, item in value.items()}
    return {key: item for key, item in cleaned.items() if item not in (None, [], {})}
