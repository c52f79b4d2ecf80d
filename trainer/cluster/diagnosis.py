"""Why a job is not making progress, and what to do about it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

from trainer.cluster import mpijob, state
from trainer.cluster.api import Cluster
from trainer.cluster.mpijob import Object, dig

_OPERATOR_SECONDS = 20  # A running operator answers within a second or two.
_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName")
_FINAL_PULL_FAILURE = re.compile(
    r"not found|does not exist|manifest unknown|denied|unauthorized|NeverPull|InvalidImage", re.I
)


@dataclass(frozen=True)
class Problem:
    text: str
    hopeless: bool = False  # Waiting longer cannot help.


@dataclass(frozen=True)
class Look:
    """A snapshot of a job: its pods, its state and its problems."""

    job: Object
    pods: list[Object]
    state: state.State
    problems: list[Problem]


def look(cluster: Cluster, job: Object, pods: list[Object] | None = None) -> Look:
    pods = cluster.pods(mpijob.name(job)) if pods is None else pods
    own = state.workers(job, pods) + state.launchers(job, pods)
    now = state.of(job, own)
    if now.ended or now.phase == state.QUEUED:
        return Look(job, own, now, [])
    events = _events(cluster, job, own) if now.phase == state.PENDING else []
    now = state.of(job, own, events)
    problems = [*_of_job(job, events), *(problem for pod in own for problem in _of_pod(pod))]
    return Look(job, own, now, [] if now.ended else list(dict.fromkeys(problems)))


def with_advice(refusal: str) -> str:
    """An admission controller's words, and the flag that answers them if there is one."""
    if re.search(r"GKE Warden|autogke-", refusal):
        return f"{refusal.rstrip('.')}. On GKE Autopilot, submit with --gke-autopilot."
    return refusal


def _events(cluster: Cluster, job: Object, pods: list[Object]) -> list[Object]:
    """The newest warning event for each pod, or creation of a pod, that is still pending."""
    name = mpijob.name(job)
    waiting = [mpijob.name(p) for p in pods if state.phase(p) == "Pending" and _node(p)][:3]
    if len(state.workers(job, pods)) < mpijob.workers(job):
        waiting.append(name)
    elif not state.launchers(job, pods):
        waiting.append(f"{name}-launcher")
    newest = []
    for subject in waiting:
        events = [e for e in cluster.warnings(subject) if state.created(e) >= state.created(job)]
        newest += sorted(events, key=lambda event: event.get("lastTimestamp") or "")[-1:]
    return newest


def _of_job(job: Object, events: list[Object]) -> Iterator[Problem]:
    for event in events:
        if event.get("reason") != "Failed":  # The pod's own status tells of that, with advice.
            message = with_advice(event.get("message", ""))
            yield Problem(f"{event['involvedObject']['name']}: {message}")
    if not events and not dig(job, "status", "conditions") and state.age(job) > _OPERATOR_SECONDS:
        yield Problem(
            "the MPI operator has not taken up the job. See whether it is running: "
            "kubectl get pods --namespace mpi-operator"
        )


def _of_pod(pod: Object) -> Iterator[Problem]:
    role = pod["metadata"]["labels"][mpijob.ROLE_LABEL]
    if role == "worker" and state.was_evicted(pod):
        yield Problem(
            f"{mpijob.name(pod)} was stopped by its node, and the operator replaces only a deleted "
            f"pod: kubectl delete pod {mpijob.name(pod)} --namespace {pod['metadata']['namespace']}"
        )
        return
    for condition in dig(pod, "status", "conditions", default=[]):
        if condition.get("reason") == "Unschedulable" and not _node(pod):
            why = condition.get("message", "").partition(" preemption:")[0].rstrip(". ")
            yield Problem(
                f"no node has room for a {role}: {why}. It starts when one is freed or added; or "
                "cancel the job and ask for less."
            )
    for kind in ("initContainerStatuses", "containerStatuses"):
        for container in dig(pod, "status", kind, default=[]):
            yield from _of_container(role, container)


def _of_container(role: str, container: Object) -> Iterator[Problem]:
    reason = dig(container, "state", "waiting", "reason", default="")
    message = dig(container, "state", "waiting", "message", default=reason).rstrip(".")
    ended = dig(container, "lastState", "terminated") or dig(container, "state", "terminated") or {}
    if reason in _PULL_FAILURES:
        yield Problem(
            f"a {role} cannot pull the image {container.get('image')}: {message}. Check --image, "
            "that it was pushed, and --image-pull-secret.",
            hopeless=_FINAL_PULL_FAILURE.search(f"{reason} {message}") is not None,
        )
    elif ended.get("reason") == "OOMKilled":
        advice = "Raise --memory, or lower --token-cap." if role == "worker" else "See --patch."
        yield Problem(f"a {role} ran out of memory. {advice}")
    elif reason == "CrashLoopBackOff":
        yield Problem(
            f"a {role} keeps exiting ({ended.get('message') or ended.get('exitCode')}). "
            "`kubectl logs` on its pod says why. Was --image built from the trainer's Dockerfile?"
        )
    elif reason not in ("", "ContainerCreating", "PodInitializing"):
        yield Problem(f"a {role} cannot start: {message}.")


def _node(pod: Object) -> str | None:
    return dig(pod, "spec", "nodeName")
