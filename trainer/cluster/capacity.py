"""Whether the nodes that a cluster has now could hold a job's workers, if they were idle."""

from __future__ import annotations

from collections import Counter
from decimal import Decimal

from trainer import console
from trainer.cluster import mpijob, values
from trainer.cluster.mpijob import GPU, Object, dig

_NOUNS = {GPU: "too few GPUs", "cpu": "too few cores", "memory": "too little memory"}
_REQUIRED = ("affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution")


def shortfall(job: Object, nodes: list[Object]) -> str | None:
    """A warning if the nodes cannot fit all workers; no error, as an autoscaler may add some."""
    spec, wanted = mpijob.pod_spec(job, mpijob.WORKER), mpijob.workers(job)
    resources = mpijob.container(job, mpijob.WORKER).get("resources", {})
    asked = resources.get("limits", {}) | resources.get("requests", {})
    needs = {name: amount(asked[name]) for name in _NOUNS | asked if amount(asked.get(name))}
    obstacles: Counter[str] = Counter()
    room = 0
    for node in nodes:
        fits = {n: amount(dig(node, "status", "allocatable", n)) // needs[n] for n in needs}
        lacking = (_NOUNS.get(name, f"too little {name}") for name in fits if not fits[name])
        if obstacle := next(lacking, None) or _obstacle(spec, node):
            obstacles[obstacle] += 1
        else:
            room += int(min(fits.values(), default=wanted))
    if room >= wanted:
        return None
    size = ", ".join(f"{name} {asked[name]}" for name in needs)
    why = "; ".join(f"{console.count(n, 'node')} with {what}" for what, n in obstacles.items())
    problem = f"the nodes fit only {room} of {wanted} workers" if room else "no node fits a worker"
    detail = why if nodes else "the cluster has no nodes"
    outcome = f"train on {room}" if room >= (mpijob.min_workers(job) or wanted) else "wait"
    return (
        f"{problem} ({size}){': ' if detail else ''}{detail}. "
        f"The job will {outcome} unless an autoscaler adds a node."
    )


def amount(quantity: object) -> Decimal:
    return values.quantity(str(quantity)) or Decimal(0)


def _obstacle(spec: Object, node: Object) -> str | None:
    labels = dig(node, "metadata", "labels", default={})
    terms = dig(spec, *_REQUIRED, "nodeSelectorTerms", default=[{}])
    if dig(node, "spec", "unschedulable"):
        return "scheduling turned off"
    if not spec.get("nodeSelector", {}).items() <= labels.items() or not any(
        all(holds(rule, labels) for rule in term.get("matchExpressions", [])) for term in terms
    ):
        return "other labels than --gpu-type, --spot or --node-selector ask for"
    for taint in dig(node, "spec", "taints", default=[]):
        tolerated = any(_tolerates(item, taint) for item in spec.get("tolerations", []))
        if taint["effect"] != "PreferNoSchedule" and not tolerated:
            return f"the taint {taint['key']} (see --toleration)"
    return None


def holds(rule: Object, labels: dict[str, str]) -> bool:
    value, among = labels.get(rule["key"]), rule.get("values", [])
    outcomes = {
        "In": value in among,
        "NotIn": value not in among,
        "Exists": value is not None,
        "DoesNotExist": value is None,
    }
    return outcomes.get(rule["operator"], True)


def _tolerates(toleration: Object, taint: Object) -> bool:
    return all(toleration.get(part) in (None, "", taint[part]) for part in ("key", "effect")) and (
        toleration.get("operator") == "Exists"
        or toleration.get("value", "") == taint.get("value", "")
    )
