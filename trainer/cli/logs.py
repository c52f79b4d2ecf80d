"""`trainer logs`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from trainer import console
from trainer.cli import flags
from trainer.cluster import state
from trainer.cluster.settings import ClusterSettings
from trainer.settings import setting

ABOUT = "Print a job's log: the output of all its ranks, through all its tries."
EXAMPLES = ("trainer logs reviews --follow", "trainer logs reviews --tail 50 --namespace trainer")


@dataclass(frozen=True)
class Settings:
    follow: bool = setting(False, "go on printing until the job ends")
    tail: int | None = setting(None, "start from the last N lines", at_least=0)
    cluster: ClusterSettings = field(default_factory=ClusterSettings)


def resolve(argv: Sequence[str]) -> tuple[Settings, str]:
    return flags.parse_with_operand(
        "logs", Settings, argv, ABOUT, EXAMPLES, metavar="NAME", help="the job"
    )


def run(argv: Sequence[str]) -> None:
    chosen, name = resolve(argv)
    from trainer.cluster import api, follow  # The Kubernetes client is slow to import.

    cluster = api.Cluster(chosen.cluster)
    job = cluster.existing_job(name)
    if chosen.follow:
        ended = follow.until_ended(cluster, name, chosen.tail).state
        console.say(f"{name}: {ended}")
        return
    launchers = state.launchers(job, cluster.pods(name))
    if all(state.phase(pod) == "Pending" for pod in launchers):
        console.say(f"{name} has no log. `{cluster.command('status', name)}` says why.")
    follow.Log(cluster, chosen.tail).print_new(launchers)
