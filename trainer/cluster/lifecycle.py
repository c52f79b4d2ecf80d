"""Submit a job, resize it, and wait for its end."""

from __future__ import annotations

from time import monotonic, sleep

from trainer import console
from trainer.cluster import diagnosis, follow, mpijob, pod, preflight, state, values
from trainer.cluster.api import Cluster
from trainer.cluster.mpijob import Object
from trainer.cluster.plan import Plan
from trainer.errors import TrainerError, UsageError


def submit(cluster: Cluster, plan: Plan, will_wait: bool) -> None:
    previous, warnings = preflight.check(cluster, plan.job, will_wait)
    for warning in warnings:
        console.warn(warning)
    for upload in plan.uploads:
        upload.send()
    if previous:
        console.say(f"Replacing the ended job {mpijob.name(previous)}.")
    _create(cluster, plan.job, previous)


def scale(cluster: Cluster, name: str, workers: int) -> int:
    """Ask for another number of workers, and return the number that was asked for before."""
    job = cluster.existing_job(name)
    least, now = mpijob.min_workers(job), diagnosis.look(cluster, job).state
    if now.ended:
        raise UsageError(f"{name} has ended (it is {now.phase.lower()}). Submit it again.")
    resubmit = f"`{cluster.command('cancel', name)}` saves the run; submit it again with"
    if least is None:
        raise UsageError(f"{name} has a fixed size. {resubmit} --min-workers, and it resumes.")
    if workers < least:
        raise UsageError(
            f"{name} trains only on {least} workers or more. {resubmit} a lower --min-workers."
        )
    values.check_job_name(name, workers)
    for warning in preflight.check_size(cluster, mpijob.with_workers(job, workers)):
        console.warn(warning)
    if mpijob.QUEUE_LABEL in job["metadata"].get("labels", {}):
        console.warn("Kueue may stop a job whose size changes, and queue it again. It saves first.")
    cluster.scale_job(job, workers)
    return mpijob.workers(job)


def wait(cluster: Cluster, job: Object) -> int:
    """Follow the job to its end, through evictions, and return its exit status."""
    name, resubmissions = mpijob.name(job), 0
    while True:
        look = follow.until_ended(cluster, name)
        if look.state.phase != state.EVICTED or resubmissions >= mpijob.retries(job):
            break
        resubmissions += 1
        console.warn(f"{name} was evicted: {look.state.reason.rstrip('.')}. Submitting it again.")
        _create(cluster, mpijob.with_workers(job, mpijob.workers(look.job)), look.job)
    if look.state.exit_code:
        console.say(f"error: job {name} did not finish: {look.state.reason.rstrip('.')}.")
    else:
        where = f" The results are in {mpijob.output(job)}" if mpijob.output(job) else ""
        console.say(f"Job {name} succeeded.{where}")
    return look.state.exit_code or 0


def _create(cluster: Cluster, job: Object, previous: Object | None) -> None:
    if previous:
        cluster.delete_job(previous)
    _await_old_pods(cluster, mpijob.name(job))
    cluster.create_job(job)


def _await_old_pods(cluster: Cluster, name: str) -> None:
    """Wait for an earlier job's pods, which may still be writing its last checkpoint."""
    deadline, announced = monotonic() + pod.GRACE_SECONDS + 30, False
    while left := [p for p in cluster.pods(name) if state.phase(p) == "Running"]:
        if monotonic() > deadline:
            raise TrainerError(
                f"the earlier job's pod {mpijob.name(left[0])} does not stop; its node may be "
                "down. Remove it with `kubectl delete pod --force`, or choose another --name."
            )
        if not announced:
            console.say("Waiting for the earlier job's pods to save and stop.")
            announced = True
        sleep(follow.POLL_SECONDS)
