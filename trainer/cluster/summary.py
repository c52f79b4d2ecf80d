"""What `trainer status` shows: as JSON, as a table of jobs, or as a page about one."""

from __future__ import annotations

from contextlib import suppress

from trainer import console
from trainer.cluster import diagnosis, mpijob, state, values
from trainer.cluster.api import Cluster, Refused, Unreachable
from trainer.cluster.mpijob import Object, dig
from trainer.report.table import table as aligned


def of_all(cluster: Cluster) -> list[Object]:
    jobs, pods = sorted(cluster.jobs(), key=state.created), cluster.pods()
    return [_summarise(cluster, diagnosis.look(cluster, job, pods)) for job in jobs]


def of_job(cluster: Cluster, name: str) -> Object:
    return _summarise(cluster, diagnosis.look(cluster, cluster.existing_job(name)))


def table(jobs: list[Object], namespace: str) -> str:
    if not jobs:
        return f"No jobs in namespace {namespace}."
    rows = [("NAME", "STATE", "WORKERS", "GPUS", "STEP", "LEFT", "AGE")]
    for job in jobs:
        step = f"{job['step']}/{job['steps']}" if job["steps"] else "-"
        training = f"{job['workers_training']}/" if _is_resizable(job) else ""
        size = (f"{training}{job['workers']}", str(job["gpus"]))
        age = console.duration(job["age_seconds"])
        rows.append((job["name"], job["state"], *size, step, job["time_left"] or "-", age))
    return aligned(rows, left=range(len(rows[0])))


def page(job: Object) -> str:
    left = f", {job['time_left']} left" if job["time_left"] else ""
    gpus = console.count(job["gpus"], "GPU") if job["gpus"] else "CPU only"
    training = f"training on {job['workers_training']}, " if _is_resizable(job) else ""
    loss = "" if job["loss"] is None else f", loss {job['loss']}"
    facts = [
        ("name", job["name"]),
        ("state", state.State(job["state"], job["reason"])),
        ("step", job["steps"] and f"{job['step']}/{job['steps']}{loss}{left}"),
        ("size", f"{console.count(job['workers'], 'worker')}, {gpus}"),
        ("elastic", job["min_workers"] and f"{training}needs at least {job['min_workers']}"),
        ("age", console.duration(job["age_seconds"])),
        ("output", job["output"]),
        *(("pod", f"{p['name']}  {p['phase']}  {p['node'] or 'no node'}") for p in job["pods"]),
        *(("problem", problem) for problem in job["problems"]),
    ]
    return "\n".join(f"{title:<9}{value}" for title, value in facts if value)


def _is_resizable(job: Object) -> bool:
    """Whether the job is elastic and under way, so that it has a size beside the one asked for."""
    return bool(job["min_workers"]) and job["workers_training"] is not None


def _summarise(cluster: Cluster, look: diagnosis.Look) -> Object:
    job, progress = look.job, _progress(cluster, look)
    is_running = look.state.phase == state.RUNNING
    return {
        "name": mpijob.name(job),
        "state": look.state.phase,
        "reason": look.state.reason,
        "workers": mpijob.workers(job),
        "min_workers": mpijob.min_workers(job),
        "workers_training": progress.workers if is_running else None,
        "gpus": mpijob.workers(job) * int(values.quantity(mpijob.gpus(job)) or 0),
        "age_seconds": round(state.age(job)),
        "output": mpijob.output(job),
        "step": progress.step,
        "steps": progress.steps,
        "loss": progress.loss,
        "time_left": progress.time_left if is_running else None,
        "pods": [
            {"name": mpijob.name(p), "phase": state.phase(p), "node": dig(p, "spec", "nodeName")}
            for p in look.pods
        ],
        "problems": [problem.text for problem in look.problems],
    }


def _progress(cluster: Cluster, look: diagnosis.Look) -> state.Progress:
    for pod in reversed(state.launchers(look.job, look.pods)):
        with suppress(Refused, Unreachable):  # The rest is worth showing without a log.
            if found := state.progress(cluster.log(pod, tailLines=200)):
                return found
    return state.Progress()
