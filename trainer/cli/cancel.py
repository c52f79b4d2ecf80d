"""`trainer cancel`."""

from __future__ import annotations

from collections.abc import Sequence

from trainer import console, settings
from trainer.cli import flags
from trainer.cluster import mpijob
from trainer.cluster.settings import ClusterSettings

ABOUT = "Stop a job and remove it, with its log. A run saves a checkpoint first, and can resume."


def run(argv: Sequence[str]) -> None:
    parser = flags.Parser("cancel", ClusterSettings, ABOUT)
    parser.usage = "%(prog)s NAME [flags]"
    parser.add_argument("name", metavar="NAME", help="the job")
    given = parser.given(argv)
    chosen = settings.build(ClusterSettings, given)

    from trainer.cluster import api  # The Kubernetes client is slow to import.

    cluster = api.Cluster(chosen)
    job = cluster.existing_job(given["name"])
    cluster.delete_job(job)
    kept = f" What it has saved stays in {mpijob.output(job)}" if mpijob.output(job) else ""
    console.say(f"Cancelled {given['name']}.{kept}")
