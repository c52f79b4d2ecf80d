"""Warnings about a job that would run, but slowly or not as meant. They need no cluster."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from trainer import console
from trainer.cluster import mpijob, values
from trainer.cluster.mpijob import WORKER, Object, dig
from trainer.training import exchange_advice

_FEWEST_ROWS_PER_GPU = 8
_EFA = "vpc.amazonaws.com/efa"
_FAST_NETWORK = re.compile(r"efa|rdma|infiniband|mlnx|roce|hostdev", re.IGNORECASE)
# For BERT-base: 340 MB sent twice at 25 Gbit/s, and a row of 64 tokens at half of an A100's peak.
_EXCHANGE_SECONDS, _ROW_SECONDS = 0.22, 2e-4
_TRACKER_VARIABLES = {"mlflow": "MLFLOW_TRACKING_URI", "wandb": "WANDB_API_KEY"}


def on_batch(batch_size: int, gpus: int) -> Iterator[str]:
    if gpus and batch_size < _FEWEST_ROWS_PER_GPU * gpus:
        yield (
            f"--batch-size {batch_size} is global, which leaves each of "
            f"{console.count(gpus, 'GPU')} {batch_size / gpus:.2g} rows a step. With under "
            f"{_FEWEST_ROWS_PER_GPU}, a GPU mostly waits: use fewer, or a --batch-size of at least "
            f"{_FEWEST_ROWS_PER_GPU * gpus}, which changes the result."
        )


def on_network(job: Object, workers: int, gpus: int, train: Mapping[str, Any]) -> Iterator[str]:
    """The bytes and the work of a step both grow with the model, so its size hardly matters."""
    limits = dig(mpijob.container(job, WORKER), "resources", "limits", default={})
    if workers == 1 or train["gradient_rank"] or any(map(_FAST_NETWORK.search, limits)):
        return
    rows = train["batch_size"] / gpus
    share = _EXCHANGE_SECONDS / (_EXCHANGE_SECONDS + rows * _ROW_SECONDS)
    if share > exchange_advice.MOST_SHARE:
        yield (
            f"{workers} workers exchange all gradients at each step. On a network of 25 Gbit/s, "
            f"A100s with {rows:.3g} rows each would spend about {share:.0%} of their time on that. "
            + exchange_advice.remedy(share, train["batch_size"], can_compress=True)
        )


def on_image(image: str) -> Iterator[str]:
    if not values.names_registry(image):
        yield (
            f"--image {image} names no registry, so a node that lacks it will ask Docker Hub. "
            "Give the whole name that you pushed, as in registry.example.com/trainer:TAG."
        )


def on_efa(job: Object) -> Iterator[str]:
    limits = dig(mpijob.container(job, WORKER), "resources", "limits", default={})
    if _EFA in limits and mpijob.has_standard_image(job):
        yield (
            f"the workers ask for {_EFA}, but the trainer's images lack libfabric and "
            "aws-ofi-nccl, without which NCCL uses plain TCP. See EFA in docs/cluster.md."
        )


def on_credentials(job: Object) -> Iterator[str]:
    """Warn if a job that uses S3 has no way to get credentials."""
    worker = mpijob.container(job, WORKER)
    by_reference = worker.get("envFrom") or "valueFrom" in str(worker.get("env"))
    if not (by_reference or mpijob.pod_spec(job, WORKER).get("serviceAccountName")):
        yield (
            "the job uses S3, and this machine's credentials do not travel with it. Unless the "
            "nodes have a role of their own, pass --env-from-secret SECRET or --service-account "
            "NAME."
        )


def on_trackers(job: Object, names: Sequence[str]) -> Iterator[str]:
    """Warn if a job has no way to learn a tracker's address or key."""
    worker = mpijob.container(job, WORKER)
    for name in dict.fromkeys(names):
        variable = _TRACKER_VARIABLES[name]
        if not worker.get("envFrom") and variable not in str(worker.get("env")):
            yield (
                f"--report-to {name} needs {variable}, and this machine's variables do not travel "
                "with the job. Put it in a Secret, and pass --env-from-secret SECRET."
            )
