"""The parts of a pod that decide which nodes it may run on."""

from __future__ import annotations

import itertools
from typing import Any

from trainer.cluster import mpijob, values
from trainer.cluster.settings import Placement

_GKE_GPU_TYPE, _GKE_SPOT = "cloud.google.com/gke-accelerator", "cloud.google.com/gke-spot"
# No label is standard, so a node may match by any of these.
GPU_TYPE_LABELS = (
    "nvidia.com/gpu.product",
    _GKE_GPU_TYPE,
    "karpenter.k8s.aws/instance-gpu-name",
    "eks.amazonaws.com/instance-gpu-name",
    "k8s.amazonaws.com/accelerator",
)
_SPOT_LABELS = {
    "eks.amazonaws.com/capacityType": "SPOT",
    "karpenter.sh/capacity-type": "spot",
    _GKE_SPOT: "true",
    "kubernetes.azure.com/scalesetpriority": "spot",
}
_SPOT_TAINTS = (_GKE_SPOT, "kubernetes.azure.com/scalesetpriority")
_ZONE = "topology.kubernetes.io/zone"
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def for_launcher(chosen: Placement, gpus: bool) -> dict[str, Any]:
    """The launcher's tolerations, which keep it off GPU and spot nodes unless it is queued.

    Kueue can give it the node labels of the workers' flavor, and it must then be able to go there.
    """
    if chosen.queue:
        return {"tolerations": _worker_tolerations(chosen, gpus)}
    return {"tolerations": [values.toleration(text) for text in chosen.toleration]}


def for_worker(chosen: Placement, job_name: str, gpus: bool) -> dict[str, Any]:
    selector, demands = dict(map(values.label, chosen.node_selector)), _demands(chosen)
    if chosen.gke_autopilot:  # It provisions by selector, and refuses other clouds' labels.
        selector |= {k: v for one in demands for k, v in one if k in (_GKE_GPU_TYPE, _GKE_SPOT)}
        demands = []
    terms = [
        {"matchExpressions": [{"key": k, "operator": "In", "values": [v]} for k, v in labels]}
        for labels in itertools.product(*demands)
    ]
    peers = {"matchLabels": {mpijob.NAME_LABEL: job_name, mpijob.ROLE_LABEL: "worker"}}
    affinity = {
        "nodeAffinity": {_REQUIRED: {"nodeSelectorTerms": terms}} if demands else None,
        "podAffinity": {_REQUIRED: [{"labelSelector": peers, "topologyKey": _ZONE}]}
        if chosen.one_zone
        else None,
    }
    tolerations = _worker_tolerations(chosen, gpus)
    return {"nodeSelector": selector, "affinity": affinity, "tolerations": tolerations}


def _worker_tolerations(chosen: Placement, gpus: bool) -> list[dict[str, str]]:
    taints = [*([mpijob.GPU] if gpus else []), *(_SPOT_TAINTS if chosen.spot else ())]
    tolerated = [*(f"{key}:NoSchedule" for key in taints), *chosen.toleration]
    return [values.toleration(text) for text in dict.fromkeys(tolerated)]


def _demands(chosen: Placement) -> list[list[tuple[str, str]]]:
    """For each of `--gpu-type` and `--spot`, the labels of which a node needs one."""
    demands = []
    if chosen.gpu_type:
        values.check_label_value("--gpu-type", chosen.gpu_type)
        demands.append([(key, chosen.gpu_type) for key in GPU_TYPE_LABELS])
    if chosen.spot:
        demands.append(list(_SPOT_LABELS.items()))
    return demands
