"""`trainer cancel`."""

from __future__ import annotations

from collections.abc import Sequence

from trainer import console
from trainer.cli import flags
from trainer.cluster import mpijob
from trainer.cluster.settings import ClusterSettings

ABOUT = "Stop a job and remove it, with its log. A run saves a checkpoint first, and can resume."
EXAMPLES = ("trainer cancel reviews --namespace trainer",)


def resolve(argv: Sequence[str]) -> tuple[ClusterSettings, str]:
    return flags.parse_with_operand(
        "cancel", ClusterSettings, argv, ABOUT, EXAMPLES, metavar="NAME", help="the job"
    )


def run(argv: Sequence[str]) -> None:
    chosen, name = resolve(argv)
    from trainer.cluster import api  # The Kubernetes client is slow to import.

    cluster = api.Cluster(chosen)
    job = cluster.existing_job(name)
    cluster.delete_job(job)
    kept = f" What it has saved stays in {mpijob.output(job)}" if mpijob.output(job) else ""
    console.say(f"Cancelled {name}.{kept}")
