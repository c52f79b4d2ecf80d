"""The parts of a pod that decide which nodes it may run on."""

from __future__ import annotations

import itertools
from typing import Any

from trainer.cluster import values
from trainer.cluster.mpijob import GPU
from trainer.cluster.settings import Placement

# No label is standard, so a node may match by any of these.
GPU_TYPE_LABELS = (
    "nvidia.com/gpu.product",
    "cloud.google.com/gke-accelerator",
    "karpenter.k8s.aws/instance-gpu-name",
    "k8s.amazonaws.com/accelerator",
)
_SPOT_LABELS = {
    "eks.amazonaws.com/capacityType": "SPOT",
    "karpenter.sh/capacity-type": "spot",
    "cloud.google.com/gke-spot": "true",
    "kubernetes.azure.com/scalesetpriority": "spot",
}
_SPOT_TAINTS = ("cloud.google.com/gke-spot", "kubernetes.azure.com/scalesetpriority")


def for_launcher(chosen: Placement) -> dict[str, Any]:
    """The launcher needs no special node, and should not be on one that may be taken away."""
    return {"tolerations": [values.toleration(text) for text in chosen.toleration]}


def for_worker(chosen: Placement, gpus: bool) -> dict[str, Any]:
    taints = [*([GPU] if gpus else []), *(_SPOT_TAINTS if chosen.spot else ())]
    tolerated = [*(f"{key}:NoSchedule" for key in taints), *chosen.toleration]
    return {
        "nodeSelector": dict(map(values.label, chosen.node_selector)),
        "affinity": _affinity(chosen),
        "tolerations": [values.toleration(text) for text in dict.fromkeys(tolerated)],
    }


def _affinity(chosen: Placement) -> dict[str, Any] | None:
    demands = []  # Each is a list of labels, of which a node needs one.
    if chosen.gpu_type:
        values.check_label_value("--gpu-type", chosen.gpu_type)
        demands.append([(key, chosen.gpu_type) for key in GPU_TYPE_LABELS])
    if chosen.spot:
        demands.append(list(_SPOT_LABELS.items()))
    if not demands:
        return None
    terms = [
        {"matchExpressions": [{"key": k, "operator": "In", "values": [v]} for k, v in labels]}
        for labels in itertools.product(*demands)
    ]
    required = {"nodeSelectorTerms": terms}
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}
