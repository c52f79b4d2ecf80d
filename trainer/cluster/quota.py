"""How many workers a namespace's ResourceQuotas admit.

The operator starts no launcher until it has created every worker. A job over its quota would
hold the GPUs that it got, and never train.
"""

from __future__ import annotations

from collections import defaultdict
from decimal import Decimal
from typing import NamedTuple

from trainer import console
from trainer.cluster import capacity, mpijob, state
from trainer.cluster.api import Cluster
from trainer.cluster.mpijob import LAUNCHER, WORKER, Object, dig
from trainer.errors import UsageError


class Room(NamedTuple):
    workers: int
    limit: str  # in words

    def __str__(self) -> str:
        return f"{self.limit} has room for {console.count(self.workers, 'worker')}"


def fitted(cluster: Cluster, job: Object) -> Object:
    """An elastic job shrinks to what is free. Raises for a job that could never start."""
    wanted, least = mpijob.workers(job), mpijob.min_workers(job)
    ever, now = rooms(cluster, job)
    if ever.workers < (least or wanted):
        raise UsageError(
            f"{ever}, and the job needs {least or wanted}, so it would never start. Ask for less, "
            "or have the quota raised."
        )
    size = max(now.workers, least or wanted)
    if size < wanted:
        resize = cluster.command("scale", mpijob.name(job), "--workers", str(wanted))
        console.say(f"Asking for {size} of {wanted} workers, as {now}. With more room: {resize}")
    if now.workers < size:
        console.warn(f"the job will wait for others to end, as it has exceeded quota: {now}.")
    return mpijob.with_workers(job, size)


def rooms(cluster: Cluster, job: Object) -> tuple[Room, Room]:
    """The room for up to all of the job's workers: in an empty namespace, and now."""
    ever = now = Room(mpijob.workers(job), "the namespace")
    worker, launcher = (_charges(mpijob.pod_spec(job, role)) for role in (WORKER, LAUNCHER))
    # Its own pods, or those of the job that it replaces, are counted as used.
    own = [p for p in cluster.pods(mpijob.name(job)) if state.phase(p) in ("Pending", "Running")]
    for quota in cluster.quotas():
        hard = dig(quota, "spec", "hard", default={}) if _applies(quota, job) else {}
        for name in filter(worker.get, hard):
            total = capacity.amount(hard[name]) - launcher.get(name, 0)
            used = capacity.amount(dig(quota, "status", "used", name))
            used -= min(used, sum(_charges(pod["spec"]).get(name, 0) for pod in own))
            limit = f"the quota {mpijob.name(quota)} ({name}: {hard[name]})"
            ever = _least(ever, Room(max(0, int(total // worker[name])), limit))
            now = _least(now, Room(max(0, int((total - used) // worker[name])), limit))
    return ever, now


def _least(*found: Room) -> Room:
    return min(found, key=lambda room: room.workers)


def _charges(spec: Object) -> dict[str, Decimal]:
    """What a pod costs, under each name that a quota may have for it."""
    found: dict[str, Decimal] = defaultdict(
        Decimal, dict.fromkeys(("pods", "count/pods"), Decimal(1))
    )
    for container in spec.get("containers", []):
        limits = dig(container, "resources", "limits", default={})
        requests = limits | dig(container, "resources", "requests", default={})
        for prefix, amounts in (("", requests), ("requests.", requests), ("limits.", limits)):
            for name, quantity in amounts.items():
                if prefix == "requests." or "/" not in name:  # The only name for a GPU that counts.
                    found[prefix + name] += capacity.amount(quantity)
    return found


def _applies(quota: Object, job: Object) -> bool:
    """The pods have requests, and no deadline of their own."""
    priority = mpijob.pod_spec(job, WORKER).get("priorityClassName")
    facts = {"NotBestEffort": "", "NotTerminating": ""}
    facts |= {"PriorityClass": priority} if priority else {}
    rules = dig(quota, "spec", "scopeSelector", "matchExpressions", default=[])
    return set(dig(quota, "spec", "scopes", default=[])) <= facts.keys() and all(
        capacity.holds(rule | {"key": rule["scopeName"]}, facts) for rule in rules
    )
