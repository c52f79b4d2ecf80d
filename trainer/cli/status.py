"""`trainer status`."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass, field

from trainer import console
from trainer.cli import flags
from trainer.cluster.settings import ClusterSettings
from trainer.settings import setting

ABOUT = "List the jobs of a namespace, or show one with its step, time left and any problems."
EXAMPLES = ("trainer status --namespace trainer", "trainer status reviews --json")


@dataclass(frozen=True)
class Settings:
    json: bool = setting(False, "print JSON")
    cluster: ClusterSettings = field(default_factory=ClusterSettings)


def resolve(argv: Sequence[str]) -> tuple[Settings, str | None]:
    return flags.parse_with_operand(
        "status",
        Settings,
        argv,
        ABOUT,
        EXAMPLES,
        metavar="NAME",
        help="the job (default: all)",
        nargs="?",
    )


def run(argv: Sequence[str]) -> None:
    chosen, name = resolve(argv)
    from trainer.cluster import api, summary  # The Kubernetes client is slow to import.

    cluster = api.Cluster(chosen.cluster)
    if name:
        one = summary.of_job(cluster, name)
        console.result(json.dumps(one, indent=2) if chosen.json else summary.page(one))
    else:
        jobs = summary.of_all(cluster)
        console.result(
            json.dumps(jobs, indent=2) if chosen.json else summary.table(jobs, cluster.namespace)
        )
