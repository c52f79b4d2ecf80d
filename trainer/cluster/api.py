"""The Kubernetes API through the official client: plain JSON, time limits and clear failures."""

from __future__ import annotations

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote

import urllib3
from kubernetes import client

from trainer import settings
from trainer.cluster import kubeconfig, mpijob, network_policy
from trainer.cluster.mpijob import Object, dig
from trainer.cluster.settings import ClusterSettings
from trainer.errors import TrainerError, UsageError

INSTALL_OPERATOR = (
    "kubectl apply --server-side -f "
    "https://raw.githubusercontent.com/kubeflow/mpi-operator/v0.8.2/deploy/v2beta1/mpi-operator.yaml"
)
_TIMEOUT = (5, 30)  # To connect, and to answer.
_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"


class Unreachable(TrainerError):
    """The API server did not answer, or is in trouble. Asking again later may work."""


class Refused(TrainerError):
    """The API server answered with an error."""

    def __init__(self, status: int, action: str, reason: str, advice: str = "") -> None:
        super().__init__(f"cannot {action}: {reason.rstrip('.')}. {advice}".strip())
        self.status, self.reason = status, reason


class Cluster:
    """One namespace of one cluster."""

    def __init__(self, chosen: ClusterSettings) -> None:
        self.chosen = chosen
        configuration, usual_namespace = kubeconfig.load(chosen.context)
        logging.getLogger("urllib3").setLevel(logging.ERROR)
        configuration.retries = urllib3.Retry(total=2, read=0, backoff_factor=0.2)
        self.namespace = chosen.namespace or usual_namespace
        self._server = configuration.host
        self._client = client.ApiClient(configuration)
        self._core = f"/api/v1/namespaces/{self.namespace}"
        self._jobs = f"/apis/{mpijob.API_VERSION}/namespaces/{self.namespace}/{mpijob.PLURAL}"

    def command(self, *words: str) -> str:
        """A trainer command for this cluster and namespace, to show to the user."""
        context = ["--context", self.chosen.context] if self.chosen.context else []
        return " ".join(["trainer", *words, "--namespace", self.namespace, *context])

    def jobs(self) -> list[Object]:
        return self._list_jobs()

    def job(self, name: str) -> Object | None:
        # A list tells a missing job from a missing operator; a get answers 404 to both.
        return next(iter(self._list_jobs(fieldSelector=f"metadata.name={name}")), None)

    def existing_job(self, name: str) -> Object:
        names = {mpijob.name(job): job for job in self.jobs()}
        if name not in names:
            raise UsageError(
                f"there is no job {name!r} in namespace {self.namespace}."
                f"{settings.suggestion(name, names)} `{self.command('status')}` lists the jobs."
            )
        return names[name]

    def create_job(self, job: Object, dry_run: bool = False) -> Object:
        """The job as the cluster stores it, with what its admission controllers have added."""
        query = {"fieldValidation": "Strict", **({"dryRun": "All"} if dry_run else {})}
        return self._json("create the job", "POST", self._jobs, job, **query)

    def apply_policy(self, policy: Object) -> None:
        """Create the NetworkPolicy, or take over the one that an earlier job has left."""
        folder = f"/apis/{network_policy.API_VERSION}/namespaces/{self.namespace}"
        path = f"{folder}/{network_policy.PLURAL}/{mpijob.name(policy)}"
        query = {"fieldManager": "trainer", "force": "true"}
        self._json("create the job's NetworkPolicy", "PATCH", path, policy, **query)

    def delete_job(self, job: Object) -> None:
        """Delete this job, and no newer one of its name. Its pods get time to save."""
        only = {"uid": job["metadata"]["uid"]}
        options = {"propagationPolicy": "Background", "preconditions": only}
        with _ignoring(404):
            self._json("delete the job", "DELETE", f"{self._jobs}/{mpijob.name(job)}", options)

    def scale_job(self, job: Object, workers: int) -> None:
        """Set the worker count. The operator adds pods, or deletes the highest-numbered."""
        change = {
            "metadata": {"uid": job["metadata"]["uid"]},  # Not a newer job of that name.
            "spec": {"mpiReplicaSpecs": {mpijob.WORKER: {"replicas": workers}}},
        }
        self._json("scale the job", "PATCH", f"{self._jobs}/{mpijob.name(job)}", change)

    def try_pod(self, pod: Object) -> None:
        """Put a pod through validation and admission without creating it."""
        self._json("create a pod", "POST", f"{self._core}/pods", pod, dryRun="All")

    def pods(self, job_name: str | None = None) -> list[Object]:
        """The pods of one job, or of all jobs."""
        selector = mpijob.NAME_LABEL + (f"={job_name}" if job_name else "")
        return self._json("list pods", "GET", f"{self._core}/pods", labelSelector=selector)["items"]

    def warnings(self, object_name: str) -> list[Object]:
        """The warning events about an object; none for a user who may not see events."""
        query = {"fieldSelector": f"type=Warning,involvedObject.name={object_name}"}
        with _ignoring(403):
            return self._json("list events", "GET", f"{self._core}/events", **query)["items"]
        return []

    def nodes(self) -> list[Object] | None:
        """The cluster's nodes, or None for a user who may not list them."""
        with _ignoring(403):
            return self._json("list nodes", "GET", "/api/v1/nodes")["items"]
        return None

    def quotas(self) -> list[Object]:
        """The namespace's ResourceQuotas; none for a user who may not list them."""
        with _ignoring(403):
            return self._json("list quotas", "GET", f"{self._core}/resourcequotas")["items"]
        return []

    def read(self, plural: str, name: str) -> Object | None:
        """A Secret, service account or the like; None if the user may not read it."""
        with _ignoring(403):
            return self._json(f"read {name}", "GET", f"{self._core}/{plural}/{name}")
        return None

    def log(self, pod: Object, **query: Any) -> list[str]:
        """A pod's log lines; none if it has not started, or has gone."""
        path = f"{self._core}/pods/{mpijob.name(pod)}/log"
        query["container"] = dig(pod, "spec", "containers", 0, "name")
        with _ignoring(400, 404):
            if data := self._send("read the log", "GET", path, None, query):
                return data.decode(errors="replace").removesuffix("\n").split("\n")
        return []

    def may(self, verb: str, resource: str, group: str = "") -> bool:
        resource, _, subresource = resource.partition("/")
        attributes = {"namespace": self.namespace, "verb": verb, "group": group}
        attributes |= {"resource": resource, "subresource": subresource}
        review = {"spec": {"resourceAttributes": attributes}}
        return self._json("check your rights", "POST", _REVIEWS, review)["status"]["allowed"]

    def _list_jobs(self, **query: Any) -> list[Object]:
        with _ignoring(404):
            return self._json("list jobs", "GET", self._jobs, **query)["items"]
        with _ignoring(403, 404):
            older = self._json("list resources", "GET", f"/apis/{mpijob.GROUP}/v1")["resources"]
            if any(resource["name"] == mpijob.PLURAL for resource in older):
                raise TrainerError(
                    f"this cluster's MPIJob is Training Operator v1's ({mpijob.GROUP}/v1), and the "
                    f"trainer needs the MPI operator's ({mpijob.API_VERSION}). Both define "
                    f"{mpijob.PLURAL}.{mpijob.GROUP}, so it cannot just be installed too: "
                    "docs/cluster.md says how an administrator hands that resource over."
                )
        raise TrainerError(
            f"this cluster does not know the MPIJob resource ({mpijob.API_VERSION}). "
            f"Install the MPI operator:\n  {INSTALL_OPERATOR}"
        )

    def _json(self, action: str, method: str, path: str, body: Any = None, **query: Any) -> Any:
        try:
            return json.loads(self._send(action, method, path, body, query))
        except ValueError:
            raise Unreachable(f"{self._server} does not answer as Kubernetes does.") from None

    def _send(self, action: str, method: str, path: str, body: Any, query: Object) -> bytes:
        """Send a raw request: the client's typed calls are slow to import and refuse valid pods."""
        patch = "apply-patch+yaml" if "fieldManager" in query else "merge-patch+json"
        kind = f"application/{patch if method == 'PATCH' else 'json'}"
        try:
            request = self._client.param_serialize(
                method,
                quote(path),
                query_params=list(query.items()),
                header_params={"Content-Type": kind},
                body=body,
                auth_settings=["BearerToken"],
            )
            answer = self._client.call_api(*request, _request_timeout=_TIMEOUT)
            data = answer.read()
        except client.ApiException as error:  # Raised for a failure of TLS.
            raise self._explain(action, 0, str(error.reason)) from None
        except (urllib3.exceptions.HTTPError, OSError) as error:
            cause = getattr(error, "reason", None) or error
            raise self._explain(
                action, 0, str(getattr(cause, "__cause__", None) or cause)
            ) from None
        if answer.status >= 300:
            raise self._explain(action, answer.status, _message(data) or answer.reason)
        return data

    def _explain(self, action: str, status: int, reason: str) -> TrainerError:
        if status == 0:
            return Unreachable(
                f"cannot reach the cluster at {self._server}: {reason}. Check the network, and "
                "which cluster `kubectl config current-context` names."
            )
        if status == 429 or status >= 500:
            return Unreachable(f"cannot {action}: {reason}")
        advice = {
            401: "The cluster does not accept your credentials: log in to it again.",
            403: "Check --namespace, or ask an administrator for the rights in docs/cluster.md.",
        }
        return Refused(status, action, reason, advice.get(status, ""))


@contextmanager
def _ignoring(*statuses: int) -> Iterator[None]:
    try:
        yield
    except Refused as error:
        if error.status not in statuses:
            raise


def _message(answer: bytes) -> str | None:
    try:
        return dig(json.loads(answer), "message")
    except ValueError:
        return None
