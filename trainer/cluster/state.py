"""What a job is doing, read from the MPIJob and its pods."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime

from trainer import console
from trainer.cluster import mpijob
from trainer.cluster.mpijob import Object, dig
from trainer.cluster.pod import record
from trainer.errors import UsageError
from trainer.migrations import logs as old_logs

QUEUED, PENDING, RUNNING = "Queued", "Pending", "Running"
SUCCEEDED, FAILED, EVICTED, REJECTED = "Succeeded", "Failed", "Evicted", "Rejected"


@dataclass(frozen=True)
class State:
    phase: str
    reason: str = ""
    exit_code: int | None = None  # Set once the job has ended.

    @property
    def ended(self) -> bool:
        return self.exit_code is not None

    def __str__(self) -> str:
        return f"{self.phase} ({self.reason})" if self.reason else self.phase


@dataclass(frozen=True)
class Progress:
    step: int | None = None
    steps: int | None = None
    loss: float | None = None
    time_left: str | None = None
    workers: int | None = None  # How many are training.


def of(job: Object, pods: Iterable[Object], warnings: Iterable[Object] = ()) -> State:
    """A job's state. `warnings` are its events, the only sign that the operator rejected it."""
    pods = list(pods)
    conditions = dig(job, "status", "conditions", default=[])
    true = {item["type"]: item for item in conditions if item["status"] == "True"}
    tries = launchers(job, pods)
    last = dig(tries, -1, "status", "containerStatuses", 0, "state", "terminated", "exitCode")
    lost = [pod for pod in workers(job, pods) if was_evicted(pod)]
    least = mpijob.min_workers(job)
    if least and mpijob.workers(job) - len(lost) >= least:
        # For an eviction the operator marks the job failed, yet leaves its launcher running.
        lost, goes_on = [], not dig(job, "status", "completionTime")
        if goes_on and "Evicted" in dig(true, "Failed", "reason", default=""):
            del true["Failed"]
    if "Succeeded" in true or (tries and phase(tries[-1]) == "Succeeded"):
        return State(SUCCEEDED, exit_code=0)
    if last == UsageError.exit_code:  # Kubernetes may try again, but nothing will come of it.
        return State(FAILED, "the settings or the data are wrong, as the log says", last)
    if "Failed" in true:
        reason, message = (true["Failed"].get(part, "") for part in ("reason", "message"))
        return State(EVICTED if "Evicted" in reason else FAILED, _failure(job, reason, message), 1)
    if lost:  # Its node shut down or ran short, and the operator replaces only deleted workers.
        why = dig(lost[0], "status", "message") or dig(lost[0], "status", "reason", default="")
        return State(EVICTED, f"{mpijob.name(lost[0])} was stopped by its node. {why}".strip(), 1)
    for event in warnings:
        if event.get("reason") == "ValidationError" and not conditions:
            return State(REJECTED, f"the operator rejected the job: {event.get('message')}", 2)
    if dig(job, "spec", "runPolicy", "suspend"):
        queue = dig(job, "metadata", "labels", mpijob.QUEUE_LABEL)
        return State(
            QUEUED, f"waiting for Kueue to admit it from {queue}" if queue else "suspended"
        )
    up = [phase(pod) == "Running" for pod in workers(job, pods)]
    if (sum(up) >= least if least else all(up)) and (
        phase(tries[-1]) == "Running" if tries else "Running" in true
    ):
        return State(RUNNING, f"try {len(tries)} of {mpijob.retries(job) + 1}" * (len(tries) > 1))
    return State(PENDING, "the launcher failed and will be tried again" if last else "")


def launchers(job: Object, pods: Iterable[Object]) -> list[Object]:
    """The job's launcher pods, one for each try, the oldest first."""
    return sorted(_own(job, pods, "launcher"), key=created)


def workers(job: Object, pods: Iterable[Object]) -> list[Object]:
    return sorted(_own(job, pods, "worker"), key=lambda p: (len(mpijob.name(p)), mpijob.name(p)))


def phase(pod: Object) -> str:
    return dig(pod, "status", "phase", default="Pending")


def was_evicted(pod: Object) -> bool:
    """Whether a worker's node has stopped it. A deleted pod also fails, but is replaced."""
    return phase(pod) == "Failed" and "deletionTimestamp" not in pod["metadata"]


def created(thing: Object) -> datetime:
    return datetime.fromisoformat(thing["metadata"]["creationTimestamp"])


def age(thing: Object) -> float:
    return max(0.0, (datetime.now(UTC) - created(thing)).total_seconds())


def progress(log: list[str]) -> Progress | None:
    """The step and size from the newest status record in a launcher's log."""
    if facts := record.newest(log):
        left = console.duration(facts["seconds_left"]) if "seconds_left" in facts else None
        step, steps, loss, size = map(facts.get, ("step", "steps", "loss", "workers"))
        return Progress(step, steps, loss, left if size else None, size)
    return Progress(*found) if (found := old_logs.progress(log)) else None


def _own(job: Object, pods: Iterable[Object], role: str) -> list[Object]:
    """The job's pods of one role, without those that linger from a job that it replaced."""
    labels = {mpijob.NAME_LABEL: mpijob.name(job), mpijob.ROLE_LABEL: role}
    return [
        pod
        for pod in pods
        if labels.items() <= pod["metadata"]["labels"].items() and created(pod) >= created(job)
    ]


def _failure(job: Object, reason: str, message: str) -> str:
    if reason == "DeadlineExceeded":
        return "it ran past its --deadline"
    if reason.rstrip("/") == "BackoffLimitExceeded":
        tries = mpijob.retries(job) + 1
        return "the command failed" + f" in each of {tries} tries" * (tries > 1)
    return message or reason
