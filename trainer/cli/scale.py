"""`trainer scale`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from trainer import console
from trainer.cli import flags
from trainer.cluster.settings import MOST_WORKERS, ClusterSettings
from trainer.settings import REQUIRED, setting

ABOUT = "Resize a running elastic job, one submitted with --min-workers. No step is lost."
EXAMPLES = ("trainer scale reviews --workers 8",)


@dataclass(frozen=True)
class Settings:
    workers: int = setting(REQUIRED, "worker pods to ask for", at_least=1, below=MOST_WORKERS)
    cluster: ClusterSettings = field(default_factory=ClusterSettings)


def resolve(argv: Sequence[str]) -> tuple[Settings, str]:
    return flags.parse_with_operand(
        "scale", Settings, argv, ABOUT, EXAMPLES, metavar="NAME", help="the job"
    )


def run(argv: Sequence[str]) -> None:
    chosen, name = resolve(argv)
    from trainer.cluster import api, lifecycle  # The Kubernetes client is slow to import.

    cluster = api.Cluster(chosen.cluster)
    before = lifecycle.scale(cluster, name, chosen.workers)
    console.say(
        f"{name} now asks for {console.count(chosen.workers, 'worker')}, where it asked for "
        f"{before}. `{cluster.command('status', name)}` shows how many are training."
    )
