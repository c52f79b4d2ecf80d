"""Keep a few of a sweep's jobs on the cluster at a time, until all have ended."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from time import sleep

from trainer import console
from trainer.cluster import diagnosis, follow, lifecycle, mpijob, state
from trainer.cluster.api import Cluster, Unreachable
from trainer.cluster.plan import Plan
from trainer.errors import TrainerError, UsageError
from trainer.sweep.grid import Run
from trainer.sweep.record import Record, has_summary
from trainer.sweep.settings import USUAL_PARALLEL

POLL_SECONDS = 10.0
_OUTAGE = 300  # Seconds without an answer before giving up.


@dataclass
class Job:
    run: Run
    plan: Plan
    evictions: int = 0
    said: set[str] = field(default_factory=set)

    @property
    def name(self) -> str:
        return mpijob.name(self.plan.job)


def run_all(cluster: Cluster, record: Record, jobs: Sequence[Job]) -> None:
    waiting, started = deque(jobs), list[Job]()
    most, failures = record.grid.options.parallel or USUAL_PARALLEL, 0
    try:
        while True:
            try:
                for job in list(started):
                    if _has_ended(cluster, record, job):
                        started.remove(job)
                while waiting and len(started) < most:
                    _start(cluster, waiting[0])
                    started.append(waiting.popleft())
                failures = 0
            except Unreachable as error:
                if failures * POLL_SECONDS > _OUTAGE or len(waiting) == len(jobs):
                    raise
                if not failures:
                    console.warn(f"{error} Trying again.")
                failures += 1
            if not (waiting or started):
                return
            sleep(POLL_SECONDS)
    finally:
        if started:
            note = "These jobs go on, and the same command picks them up again. To end them:"
            console.say("\n  ".join([note, *(cluster.command("cancel", j.name) for j in started)]))


def _start(cluster: Cluster, job: Job) -> None:
    """Submit the job, unless an earlier start of the sweep has, and it has not failed."""
    if earlier := cluster.job(job.name):
        now = diagnosis.look(cluster, earlier).state
        if not now.ended or (now.phase == state.SUCCEEDED and has_summary(job.run)):
            console.say(f"Found {job.name}, the job for {job.run.name}.")
            return
    lifecycle.submit(cluster, job.plan, will_wait=False)
    console.say(f"Submitted {job.name}, the job for {job.run.name}.")


def _has_ended(cluster: Cluster, record: Record, job: Job) -> bool:
    """Look at the job once, and record its end. After an eviction it is submitted again."""
    found = cluster.job(job.name)
    if found is None:
        record.ended(job.run, TrainerError(f"job {job.name} was cancelled or deleted."))
        return True
    look = diagnosis.look(cluster, found)
    follow.tell(cluster, look, job.said)
    if not look.state.ended:
        return False
    if look.state.phase == state.EVICTED and job.evictions < mpijob.retries(found):
        _start(cluster, job)
        job.evictions += 1
        return False
    record.ended(job.run, _failure(cluster, job, look.state))
    return True


def _failure(cluster: Cluster, job: Job, end: state.State) -> TrainerError | None:
    if end.exit_code:
        kind = UsageError if end.exit_code == UsageError.exit_code else TrainerError
        return kind(
            f"job {job.name} did not finish: {end.reason.rstrip('.')}. "
            f"See `{cluster.command('logs', job.name)}`."
        )
    if not has_summary(job.run):
        return TrainerError(
            f"job {job.name} succeeded, but this machine finds no summary.json in its output. "
            "Check that the pods use the same S3 store."
        )
    return None
