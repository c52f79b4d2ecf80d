"""Admits only a job's own pods: MPI authenticates nobody, and ranks unpickle what they get."""

from __future__ import annotations

from trainer.cluster import mpijob
from trainer.cluster.mpijob import Object

GROUP, PLURAL = "networking.k8s.io", "networkpolicies"
API_VERSION = f"{GROUP}/v1"


def render(job: Object) -> Object:
    """Once the job exists it owns the policy, which Kubernetes then deletes with it."""
    given, pods = job["metadata"], {"matchLabels": {mpijob.NAME_LABEL: mpijob.name(job)}}
    metadata: Object = {"name": f"trainer-{mpijob.name(job)}"}
    metadata |= {"namespace": given["namespace"]} if "namespace" in given else {}
    metadata |= {"labels": mpijob.MANAGED_BY}
    if "uid" in given:
        owner = {"apiVersion": mpijob.API_VERSION, "kind": "MPIJob", "name": mpijob.name(job)}
        metadata["ownerReferences"] = [owner | {"uid": given["uid"]}]
    return {
        "apiVersion": API_VERSION,
        "kind": "NetworkPolicy",
        "metadata": metadata,
        "spec": {
            "podSelector": pods,
            "policyTypes": ["Ingress"],
            "ingress": [{"from": [{"podSelector": pods}]}],
        },
    }
