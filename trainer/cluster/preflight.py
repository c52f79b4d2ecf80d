"""Checks of a job against the cluster, made before anything is uploaded or created."""

from __future__ import annotations

import base64
import copy
from collections.abc import Iterator

from trainer import console
from trainer.cluster import capacity, diagnosis, mpijob, network_policy, quota
from trainer.cluster.api import Cluster, Refused
from trainer.cluster.mpijob import LAUNCHER, WORKER, Object, dig
from trainer.cluster.plan import Plan
from trainer.cluster.settings import NOT_ELASTIC_IN_A_QUEUE
from trainer.errors import TrainerError, UsageError

_LASTING_REFUSALS = ("PodSecurity", "no PriorityClass")


def check(cluster: Cluster, plan: Plan, will_wait: bool) -> tuple[Object, Object | None]:
    """Raise if the job cannot run. Else give it as it must be here, and the one it replaces."""
    _check_rights(cluster, will_wait, plan.isolated)
    previous = _check_other_jobs(cluster, plan.job)
    job = _for_queue(plan.job, _admitted(cluster, plan.job))
    _check_references(cluster, job)
    job = quota.fitted(cluster, job)
    for warning in (*_check_pods(cluster, job), *check_size(cluster, job)):
        console.warn(warning)
    return job, previous


def check_size(cluster: Cluster, job: Object) -> Iterator[str]:
    """Raise if the workers cannot share their volumes, and warn if the nodes cannot hold them."""
    for name in _claims(job):
        modes = dig(_find(cluster, "persistent volume claim", name), "spec", "accessModes")
        if modes and mpijob.workers(job) > 1 and not any(m.endswith("Many") for m in modes):
            raise UsageError(
                f"the volume claim {name} is {modes[0]}, so workers on several nodes cannot share "
                "it. Use a ReadWriteMany claim, S3, or one worker with several GPUs."
            )
    nodes = cluster.nodes()
    if nodes is not None and (shortfall := capacity.shortfall(job, nodes)):
        yield shortfall


def _check_rights(cluster: Cluster, will_wait: bool, isolated: bool) -> None:
    needed = [(verb, mpijob.PLURAL, mpijob.GROUP) for verb in ("create", "list")]
    needed += [("list", "pods", ""), *([("get", "pods/log", "")] if will_wait else [])]
    missing = [
        f"{verb} {what}" for verb, what, group in needed if not cluster.may(verb, what, group)
    ]
    if missing:
        raise TrainerError(
            f"you may not {' or '.join(missing)} in namespace {cluster.namespace}. Check "
            "--namespace, or ask an administrator for the rights in docs/cluster.md."
        )
    policies = (network_policy.PLURAL, network_policy.GROUP)
    if isolated and not all(cluster.may(verb, *policies) for verb in ("create", "patch")):
        raise TrainerError(
            f"you may not create and patch {network_policy.PLURAL} in namespace "
            f"{cluster.namespace}, and without one any pod could run code in the job. Ask an "
            "administrator for the rights in docs/cluster.md. If the namespace is isolated "
            "already, add --no-network-policy."
        )


def _check_other_jobs(cluster: Cluster, job: Object) -> Object | None:
    previous = None
    for other in cluster.jobs():
        name = mpijob.name(other)
        same_name = name == mpijob.name(job)
        if not same_name and not (mpijob.output(job) and _target(other) == _target(job)):
            continue
        now = diagnosis.look(cluster, other).state
        if not now.ended:
            clash, way_out = ("exists", "--name") if same_name else ("writes there too", "--output")
            where = "" if same_name else f"{mpijob.output(job)} is in use: "
            raise UsageError(
                f"{where}a job named {name} {clash} and has not ended (it is {now.phase.lower()}). "
                f"Choose another {way_out}, or stop it with `{cluster.command('cancel', name)}`."
            )
        previous = other if same_name else previous
    if previous and not cluster.may("delete", mpijob.PLURAL, mpijob.GROUP):
        raise TrainerError(
            f"the ended job {mpijob.name(job)} has this name, and you may not delete "
            f"{mpijob.PLURAL} in namespace {cluster.namespace}. Choose another --name."
        )
    return previous


def _target(job: Object) -> tuple[str | None, list[str]]:
    """A job's output and the volumes that it is on, which together identify it."""
    output = mpijob.output(job)
    return output, _claims(job) if output and output.startswith("/") else []


def _claims(job: Object) -> list[str]:
    volumes = mpijob.pod_spec(job, WORKER).get("volumes", [])
    return [name for v in volumes if (name := dig(v, "persistentVolumeClaim", "claimName"))]


def _admitted(cluster: Cluster, job: Object) -> Object:
    """Under another name, since an ended job may still have its own."""
    metadata = {key: value for key, value in job["metadata"].items() if key != "name"}
    try:
        return cluster.create_job(
            job | {"metadata": metadata | {"generateName": "job-"}}, dry_run=True
        )
    except Refused as error:
        if error.status == 404:
            raise UsageError(
                f"there is no namespace {cluster.namespace}. Check --namespace, or create it with "
                f"`kubectl create namespace {cluster.namespace}`."
            ) from None
        if error.status in (400, 422):
            raise UsageError(f"the cluster refuses the job: {error.reason}") from None
        raise


def _for_queue(job: Object, admitted: Object) -> Object:
    """Kueue puts every job of a namespace into its LocalQueue named `default`, if it has one."""
    queue = dig(admitted, "metadata", "labels", mpijob.QUEUE_LABEL)
    if queue is None:
        return job
    if mpijob.min_workers(job):
        raise UsageError(
            f"the job goes into the queue {queue}, and {NOT_ELASTIC_IN_A_QUEUE} Remove "
            "--min-workers, or use a namespace without a default queue."
        )
    job = copy.deepcopy(job)
    launcher = mpijob.pod_spec(job, LAUNCHER)  # Kueue may send it to the workers' nodes.
    for toleration in mpijob.pod_spec(job, WORKER).get("tolerations", []):
        if toleration not in launcher.setdefault("tolerations", []):
            launcher["tolerations"].append(toleration)
    return job


def _check_references(cluster: Cluster, job: Object) -> None:
    spec = mpijob.pod_spec(job, WORKER)
    sources = mpijob.container(job, WORKER).get("envFrom", [])
    secrets = [source["secretRef"] for source in sources if "secretRef" in source]
    variables: dict[str, str] = {}
    for secret in secrets + spec.get("imagePullSecrets", []):
        if not secret.get("optional"):
            found = _find(cluster, "secret", secret.get("name"))
            variables |= dig(found, "data", default={})
    _find(cluster, "service account", spec.get("serviceAccountName"))
    is_temporary = base64.b64decode(variables.get("AWS_ACCESS_KEY_ID", "")).startswith(b"ASIA")
    by_patch = "AWS_SESSION_TOKEN" in str(mpijob.container(job, WORKER).get("env"))
    if is_temporary and not (variables.get("AWS_SESSION_TOKEN") or by_patch):
        raise UsageError(
            "the job's Secret holds temporary AWS credentials, which do not work without their "
            "AWS_SESSION_TOKEN. Add that key to the Secret."
        )


def _find(cluster: Cluster, kind: str, name: str | None) -> Object | None:
    try:
        return cluster.read(kind.replace(" ", "") + "s", name) if name else None
    except Refused as error:
        if error.status != 404:
            raise
        raise UsageError(
            f"there is no {kind} {name} in namespace {cluster.namespace}. "
            "Create it there first, or check its name."
        ) from None


def _check_pods(cluster: Cluster, job: Object) -> Iterator[str]:
    """Dry-run each role's pod, since admission controllers see pods and not templates."""
    if not cluster.may("create", "pods"):
        return
    for role in (WORKER, LAUNCHER):
        replicas = mpijob.replicas(job, role)
        metadata = dig(replicas, "template", "metadata", default={})
        pod = {
            "metadata": metadata | {"generateName": f"{role.lower()}-"},
            "spec": mpijob.pod_spec(job, role) | {"restartPolicy": replicas["restartPolicy"]},
        }
        try:
            cluster.try_pod(pod)
        except Refused as error:
            if error.status in (400, 422) or any(s in error.reason for s in _LASTING_REFUSALS):
                raise UsageError(
                    f"the cluster refuses the {role.lower()}: {diagnosis.with_advice(error.reason)}"
                ) from None
            if "exceeded quota" in error.reason and cluster.quotas():
                return  # `quota.fitted` has said so, for the whole job.
            yield f"the cluster would not take a {role.lower()} now: {error.reason}"
            return
