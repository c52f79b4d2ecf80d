"""Print a job's log as it grows, and say what keeps the job waiting.

This polls, where it could hold a stream open: a job lasts for hours, through which laptops sleep,
API servers restart and logs rotate.
"""

from __future__ import annotations

import sys
from time import sleep, time

from trainer import console
from trainer.cluster import diagnosis, mpijob, state
from trainer.cluster.api import Cluster, Unreachable
from trainer.cluster.mpijob import Object
from trainer.cluster.pod import record
from trainer.errors import TrainerError

POLL_SECONDS = 2.0
_OVERLAP = 30  # Seconds of log that each request reads again, so that no delay loses a line.
_OUTAGE = 300  # Seconds without an answer before giving up.


class Log:
    """The lines of all a job's launchers in order, each printed once."""

    def __init__(self, cluster: Cluster, tail: int | None = None) -> None:
        self._cluster, self._tail = cluster, tail
        self._read_at: dict[str, float] = {}
        self._finished: set[str] = set()
        self._seen: set[int] = set()
        self._trouble = ""

    def print_new(self, launchers: list[Object]) -> None:
        lines = [line for number, pod in enumerate(launchers) for line in self._new(pod, number)]
        if self._tail is not None:
            lines, self._tail = lines[max(0, len(lines) - self._tail) :], None
        sys.stdout.write("".join(f"{line}\n" for line in lines))
        sys.stdout.flush()

    def _new(self, pod: Object, number: int) -> list[str]:
        uid, now = pod["metadata"]["uid"], time()  # Unlike monotonic time, this counts sleep.
        if uid in self._finished or state.phase(pod) == "Pending":
            return []
        last = self._read_at.get(uid)
        window = {"sinceSeconds": max(0, int(now - last)) + _OVERLAP} if last else {}
        try:
            stamped = self._cluster.log(pod, timestamps=True, **window)
        except Unreachable as error:  # The pod's node may be gone, while the job goes on.
            if self._trouble != uid:
                console.warn(str(error))
            self._trouble = uid
            return []
        self._read_at[uid] = now
        if state.phase(pod) in ("Succeeded", "Failed"):
            self._finished.add(uid)
        new = [line for line in stamped if hash(line) not in self._seen]
        self._seen.update(map(hash, new))
        heading = [f"--- try {number + 1} ---"] if number and not last else []
        return heading + record.without_records([line.partition(" ")[2] for line in new])


def until_ended(cluster: Cluster, name: str, tail: int | None = None) -> diagnosis.Look:
    log, said = Log(cluster, tail), set[str]()
    failures = 0
    while True:
        try:
            job = cluster.job(name)
            if job is None:
                raise TrainerError(f"job {name} was cancelled or deleted.")
            look = diagnosis.look(cluster, job)
            failures = 0
        except Unreachable as error:
            if failures * POLL_SECONDS > _OUTAGE:
                raise TrainerError(f"{error} The job itself may still be running.") from None
            if not failures:
                console.warn(f"{error} Trying again.")
            failures += 1
        else:
            log.print_new(state.launchers(job, look.pods))
            if look.state.ended:
                return look
            tell(cluster, look, said)
        sleep(POLL_SECONDS)


def tell(cluster: Cluster, look: diagnosis.Look, said: set[str]) -> None:
    """Say what is new of a waiting job, or raise if waiting cannot help. It adds to `said`."""
    name = mpijob.name(look.job)
    for problem in look.problems:
        if problem.hopeless:
            raise TrainerError(
                f"{problem.text} The job keeps its place on the nodes until you run "
                f"`{cluster.command('cancel', name)}`."
            )
    for line in (f"{name}: {look.state}", *(f"warning: {p.text}" for p in look.problems)):
        if line not in said:
            console.say(line)
            said.add(line)
