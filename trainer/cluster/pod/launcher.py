"""The launcher pod: run the ranks on the workers that are there, and again when those change.

A step depends only on the seed and its number, so ranks that restart from a checkpoint train the
same model however many they are. Kubernetes retries a launcher a fixed number of times, whatever
made it fail; a change of workers is dealt with here, and uses up none of those tries.
"""

from __future__ import annotations

import signal
import subprocess
import threading
import time
from collections.abc import Iterable, Sequence
from typing import Any

from trainer import console
from trainer.cluster import pod
from trainer.cluster.pod import membership, ssh
from trainer.cluster.pod.membership import Membership, Worker
from trainer.cluster.pod.mpirun import Mpirun
from trainer.cluster.pod.record import Publisher
from trainer.errors import TrainerError, UsageError
from trainer.training import heartbeat

_PATIENCE = 15 * 60  # Long enough for a new node to boot and pull the image.
_ELASTIC_SILENCE = 10  # An elastic job gives a worker up early, since it can take it back.
_LOSSES_WITHOUT_PROGRESS = 5


def supervise(command: Sequence[str], min_workers: int | None = None) -> int:
    """Run `command`, which is mpirun's. The status is 0 only if every rank finished."""
    launcher = _Launcher(command, min_workers)
    try:
        return launcher.run_elastic() if min_workers else launcher.run_fixed()
    finally:
        launcher.publisher.flush()


class _Launcher:
    def __init__(self, command: Sequence[str], min_workers: int | None) -> None:
        self._command, self._min_workers = command, min_workers
        self._silence = _ELASTIC_SILENCE if min_workers else pod.SILENCE_SECONDS
        self._stop = threading.Event()
        signal.signal(signal.SIGTERM, lambda *_: self._stop.set())
        self._membership = Membership(self._silence)
        self._attempts = 0
        self._is_resizing = False  # Whether the last attempt was asked to stop for a resize.
        self._restart_seconds = 0.0  # How long the last attempt took to its first step.
        self.publisher = Publisher()

    def run_fixed(self) -> int:
        """Run on all workers. After a failure, run again if Kubernetes has replaced one."""
        workers = self._await_workers()
        while (status := self._attempt(workers)) not in (0, UsageError.exit_code):
            before = {worker.identity for worker in workers}
            workers = self._await_workers()
            replaced = [worker for worker in workers if worker.identity not in before]
            if not replaced:
                return 1
            console.say(f"Kubernetes replaced {_names(replaced)}. Starting the ranks again.")
        return status

    def run_elastic(self) -> int:
        """Run on whichever workers are ready, until the job ends or fails by itself."""
        furthest_step = fruitless = 0
        while True:
            workers = self._await_workers()
            wanted = console.count(len(self._membership.slots), "worker")
            console.say(f"Starting the ranks on {len(workers)} of {wanted}.")
            if (status := self._attempt(workers)) in (0, UsageError.exit_code):
                return status
            lost = [w for w in workers if not w.is_connected and not w.is_draining]
            if not (lost or self._is_resizing or any(w.is_draining for w in workers)):
                return 1
            if (step := self.publisher.latest.get("step", 0)) > furthest_step:
                furthest_step, fruitless = step, 0
            if lost:
                console.say(f"Lost {_names(lost)} without notice.")
                fruitless += 1
            if fruitless > _LOSSES_WITHOUT_PROGRESS:
                raise TrainerError(
                    f"workers were lost {fruitless} times in a row without the job getting any "
                    "further. If they run out of memory, `trainer status` says so: raise --memory. "
                    "If their nodes are short-lived, lower --checkpoint-minutes."
                )

    def _attempt(self, workers: list[Worker]) -> int:
        """Run the ranks once. Afterwards, what is known of `workers` is up to date."""
        self._attempts += 1
        self._is_resizing = False
        slots = {worker.host: self._membership.slots[worker.host] for worker in workers}
        requests: dict[Worker, subprocess.Popen[str]] = {}
        began = time.monotonic()
        with Mpirun(self._command, slots, {w.host: w.address for w in workers}) as mpirun:
            while (status := mpirun.wait(0.2)) is None:
                self._membership.refresh()
                self._publish(workers)
                if "step" not in _status(workers):
                    self._restart_seconds = time.monotonic() - began
                if not all(worker.is_connected for worker in workers):
                    # The other ranks can neither go on nor save. They may have just finished.
                    status = mpirun.wait(2)
                    break
                if not self._is_resizing and (change := self._change(workers)):
                    console.say(f"{change}: the ranks save and start again.")
                    self._is_resizing = True
                if self._is_resizing or self._stop.is_set():
                    # Given a signal, mpirun would kill the ranks before they have saved. The
                    # request is repeated for ranks that had not yet started.
                    for worker in workers:
                        if worker not in requests or requests[worker].poll() is not None:
                            requests[worker] = ssh.start(worker.address, "reset", self._silence)
        membership.await_fresh_reports(workers, 5 if status == 0 else self._silence + 5)
        self._publish(workers)
        if status is None or any(request.poll() is None for request in requests.values()):
            self._run_on([worker for worker in workers if worker.is_connected], "clear")
        for worker, request in requests.items():
            if not worker.is_connected:
                request.kill()
            request.communicate()  # A late request must not reach the next attempt's ranks.
        return 1 if status is None else status

    def _change(self, workers: list[Worker]) -> str | None:
        """The reason to restart the ranks on other workers now, if there is one."""
        if self._stop.is_set():
            return None
        if leaving := [w for w in workers if w.is_draining or w.host not in self._membership.slots]:
            return f"Giving up {_names(leaving)}"
        newcomers = [worker for worker in self._membership.ready() if worker not in workers]
        status = _status(workers)
        # Waiting for a step means that the job advances, however often workers arrive. Near the
        # end, a restart would take longer than what is left.
        has_far_to_go = (
            status.get("phase") == heartbeat.TRAINING
            and status["seconds_left"] > self._restart_seconds
        )
        if newcomers and has_far_to_go and self._membership.has_settled(newcomers):
            return f"Taking in {_names(newcomers)}"
        return None

    def _publish(self, workers: list[Worker]) -> None:
        if status := _status(workers):
            self.publisher.update(workers=len(workers), **status)

    def _await_workers(self) -> list[Worker]:
        """The workers to run on, once there are enough. DNS can lag behind a pod's readiness."""
        started = time.monotonic()
        next_report = started + 3
        while not self._stop.is_set():
            self._membership.refresh()
            ready, missing = self._membership.ready(), self._membership.missing()
            needed = self._min_workers or len(self._membership.slots)
            if len(ready) >= needed:
                if self._membership.has_settled(ready) and self._prepare(ready):
                    return ready
            elif self._min_workers:
                self.publisher.update(workers=0, ranks=0, phase="waiting")
                running = membership.running_pods()
                if running is not None and running < needed:
                    started = time.monotonic()  # It is the scheduler that the job waits for.
            why = next(filter(None, missing.values()), None)
            who = ", ".join(map(membership.short, missing)) or "the workers"
            who += f" ({why})" if why else ""
            if time.monotonic() - started > _PATIENCE:
                raise TrainerError(
                    f"no answer in {console.duration(_PATIENCE)} from {who}. `trainer status` "
                    "shows why a pod is not running; if it is, a network policy may be keeping "
                    "the pods apart."
                )
            if len(ready) < needed and why and time.monotonic() > next_report:
                console.say(f"Waiting for {who}")
                next_report = time.monotonic() + 60
            time.sleep(0.2)
        raise TrainerError("the launcher was told to stop before the job had finished.")

    def _prepare(self, workers: list[Worker]) -> bool:
        """Clear the workers of old ranks, which must not write to the run beside the new ones.

        A lost launcher's ranks may still be training, and get to save. Those of this launcher's
        own earlier attempts are cut off from their peers, and cannot.
        """
        roles = ["clear"] if self._attempts else ["reset", "clear"]
        cleared = all(self._run_on(workers, role) for role in roles)
        membership.await_fresh_reports([w for w in workers if w.status], self._silence)
        return cleared and all(worker.is_ready for worker in workers)

    def _run_on(self, workers: list[Worker], role: str) -> bool:
        started = [ssh.start(worker.address, role, self._silence) for worker in workers]
        for process in started:
            process.communicate()
        return not any(process.returncode for process in started)


def _status(workers: list[Worker]) -> dict[str, Any]:
    return next((worker.status for worker in workers if worker.status), None) or {}


def _names(workers: Iterable[Worker]) -> str:
    return ", ".join(worker.name for worker in workers)
