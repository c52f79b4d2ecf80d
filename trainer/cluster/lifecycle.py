"""Submit a job, resize it, and wait for its end."""

from __future__ import annotations

from dataclasses import replace
from time import monotonic, sleep

from trainer import console
from trainer.cluster import (
    diagnosis,
    follow,
    mpijob,
    network_policy,
    pod,
    preflight,
    quota,
    state,
    values,
)
from trainer.cluster.api import Cluster
from trainer.cluster.mpijob import Object
from trainer.cluster.plan import Plan
from trainer.cluster.settings import NOT_ELASTIC_IN_A_QUEUE
from trainer.errors import TrainerError, UsageError


def submit(cluster: Cluster, plan: Plan, will_wait: bool) -> Plan:
    """Returns the plan as it was submitted, since a quota or a queue can change the job."""
    job, previous = preflight.check(cluster, plan, will_wait)
    plan = replace(plan, job=job)
    for upload in plan.uploads:
        upload.send()
    if previous:
        console.say(f"Replacing the ended job {mpijob.name(previous)}.")
    _create(cluster, plan, previous)
    return plan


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
    if mpijob.QUEUE_LABEL in job["metadata"].get("labels", {}):
        raise UsageError(f"{NOT_ELASTIC_IN_A_QUEUE} {resubmit} other --workers.")
    resized = mpijob.with_workers(job, workers)
    if (
        workers > mpijob.workers(job)
        and (room := quota.rooms(cluster, resized)[1]).workers < workers
    ):
        raise UsageError(f"{room}, and the operator stalls on a job that asks for more.")
    for warning in preflight.check_size(cluster, resized):
        console.warn(warning)
    cluster.scale_job(job, workers)
    return mpijob.workers(job)


def wait(cluster: Cluster, plan: Plan) -> int:
    """Follow the job to its end, through evictions, and return its exit status."""
    job, name, resubmissions = plan.job, mpijob.name(plan.job), 0
    while True:
        look = follow.until_ended(cluster, name)
        if look.state.phase != state.EVICTED or resubmissions >= mpijob.retries(job):
            break
        resubmissions += 1
        console.warn(f"{name} was evicted: {look.state.reason.rstrip('.')}. Submitting it again.")
        again = mpijob.with_workers(job, mpijob.workers(look.job))
        _create(cluster, replace(plan, job=again), look.job)
    if look.state.exit_code:
        console.say(f"error: job {name} did not finish: {look.state.reason.rstrip('.')}.")
    else:
        where = f" The results are in {mpijob.output(job)}" if mpijob.output(job) else ""
        console.say(f"Job {name} succeeded.{where}")
    return look.state.exit_code or 0


def _create(cluster: Cluster, plan: Plan, previous: Object | None) -> None:
    if previous:
        cluster.delete_job(previous)
    _await_old_pods(cluster, mpijob.name(plan.job))
    job = cluster.create_job(plan.job)
    try:  # It needs the job's id. No rank listens until the pods have started.
        if plan.isolated:
            cluster.apply_policy(network_policy.render(job))
    except BaseException:
        cluster.delete_job(job)
        raise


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
