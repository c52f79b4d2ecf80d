"""Which of a job's workers are there at the moment, as the launcher sees them."""

from __future__ import annotations

import json
import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from trainer.cluster import pod
from trainer.cluster.pod import ssh
from trainer.errors import UsageError

# Workers that arrive together join together: the launcher waits for a lull, up to a limit.
_LULL_SECONDS, _LONGEST_WAIT = 10, 60


@dataclass(eq=False)
class Worker:
    """One connection to one worker pod. A pod that comes back is a new `Worker`."""

    host: str
    identity: str  # Stays the same for as long as the pod exists.
    address: str  # Used from then on: DNS may still remember that the host did not exist.
    arrived: float = field(default_factory=time.monotonic)
    is_connected: bool = True
    is_draining: bool = False
    status: dict[str, Any] | None = None  # Rank 0's heartbeat, if that rank is on this worker.
    reports: int = 0

    @property
    def name(self) -> str:
        return short(self.host)

    @property
    def is_ready(self) -> bool:
        return self.is_connected and not self.is_draining


class Membership:
    """Keeps a connection open to each host of the hostfile, over which its worker reports."""

    def __init__(self, silence: int) -> None:
        self._silence = silence
        self._workers: dict[str, Worker] = {}
        self._problems: dict[str, str] = {}
        self._listeners: dict[str, threading.Thread] = {}
        self.slots: dict[str, int] = {}  # By host, in the hostfile's order.
        self.refresh()

    def refresh(self) -> None:
        """Read the hostfile again. The operator rewrites it when the job is scaled."""
        self.slots = _read_hostfile()
        for host in self.slots:
            if host not in self._listeners or not self._listeners[host].is_alive():
                self._listeners[host] = threading.Thread(
                    target=self._listen, args=(host,), daemon=True
                )
                self._listeners[host].start()

    def ready(self) -> list[Worker]:
        known = (self._workers.get(host) for host in self.slots)
        return [worker for worker in known if worker and worker.is_ready]

    def missing(self) -> dict[str, str | None]:
        """The hosts that are not ready, each with the reason once that is known."""
        ready = {worker.host for worker in self.ready()}
        return {h: self._problems.get(h) for h in self.slots if h not in ready}

    def has_settled(self, newcomers: list[Worker]) -> bool:
        """Whether to take `newcomers` in now, because no more are likely to follow at once."""
        ages = [time.monotonic() - worker.arrived for worker in newcomers]
        return not self.missing() or min(ages) > _LULL_SECONDS or max(ages) > _LONGEST_WAIT

    def _listen(self, host: str) -> None:
        while host in self.slots:
            worker = None
            with ssh.start(host, "watch", self._silence) as connection:
                for line in connection.stdout or ():
                    if not line.startswith("{") or not line.endswith("}\n"):
                        self._problems[host] = line.strip()
                        continue
                    report = json.loads(line)
                    worker = worker or Worker(host, report["identity"], report["address"])
                    worker.is_draining, worker.status = report["draining"], report["status"]
                    worker.reports += 1
                    self._workers[host] = worker
                    if worker.is_draining:
                        self._problems[host] = "it is shutting down"
            if worker:
                worker.is_connected = False
            time.sleep(1)


def await_fresh_reports(workers: Iterable[Worker], seconds: float) -> None:
    """Wait until each worker has sent a report that it wrote after this call, or is gone."""
    deadline, wanted = time.monotonic() + seconds, {w: w.reports + 2 for w in workers}
    while any(w.is_connected and w.reports < count for w, count in wanted.items()):
        if time.monotonic() > deadline:
            return
        time.sleep(0.05)


def running_pods() -> int | None:
    """How many worker pods are running by the operator's count, if it gives one."""
    try:
        return Path(pod.DISCOVERY_SCRIPT).read_text().count("\necho ")
    except OSError:
        return None


def short(host: str) -> str:
    return host.partition(".")[0]


def _read_hostfile() -> dict[str, int]:
    try:
        lines = Path(pod.HOSTFILE).read_text().splitlines()
    except OSError as error:
        raise UsageError(
            f"cannot read {pod.HOSTFILE}: {error.strerror}. The MPI operator puts it in the "
            "launcher pod, and this command runs nowhere else."
        ) from error
    entries = (line.partition(" slots=") for line in lines if line.strip())
    return {host.strip(): int(slots or 1) for host, _, slots in entries}
