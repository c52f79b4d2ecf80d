"""The launcher pod: wait for the workers, run mpirun, and run it again if a worker is replaced.

Kubernetes retries a launcher a fixed number of times, whatever made it fail. So the loss of a
worker pod, which says nothing about the job, is dealt with here and uses up none of those tries.
"""

from __future__ import annotations

import os
import shlex
import signal
import subprocess
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from trainer import console
from trainer.cluster import pod
from trainer.cluster.pod import relay
from trainer.errors import TrainerError, UsageError

_PATIENCE = 15 * 60  # Long enough for a new node to boot and pull the image.
_SIGNALS = {number.value: number.name for number in signal.Signals}
_SSH_OPTIONS = [
    *("-p", str(pod.SSH_PORT), "-i", pod.KEY),
    *("-o", "BatchMode=yes", "-o", "LogLevel=ERROR", "-o", "ConnectTimeout=10"),
    # Names and keys are new for each job, so there is nothing to check a host against.
    *("-o", "StrictHostKeyChecking=no", "-o", "UserKnownHostsFile=/dev/null"),
    # A node that vanishes closes no connection. This ends the attempt a minute later.
    *("-o", "ServerAliveInterval=10", "-o", "ServerAliveCountMax=6"),
]
_OPEN_MPI = {  # Defaults: `--env OMPI_MCA_NAME=VALUE` wins.
    "pml": "ob1",
    "btl": "self,vader,tcp",
    "btl_vader_single_copy_mechanism": "none",  # The others need a capability.
    "mpi_yield_when_idle": "1",  # A waiting rank must not spend the pod's CPU quota on spinning.
    "orte_execute_quiet": "1",  # A rank that fails has said why, and banners would bury that.
    "orte_leave_session_attached": "1",  # ssh stays, to notice a node that vanishes.
    "plm_rsh_no_tree_spawn": "1",
    "routed": "direct",
    "regx": "naive",  # The default way to pack host names fails on long ones.
}


class _NotReady(Exception):
    """A worker does not answer. The message is what ssh said."""


def supervise(command: Sequence[str]) -> int:
    """Run `command`, which is mpirun's. The status is 0 only if every rank finished."""
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    hosts = _hosts()
    workers = _await_workers(hosts, stop)
    while True:
        status = _attempt(command, hosts, stop)
        if status in (0, UsageError.exit_code):
            return status
        before, workers = workers, _await_workers(hosts, stop)
        replaced = [_short(host) for host in hosts if workers[host] != before[host]]
        if not replaced:
            return 1
        console.say(f"Kubernetes replaced {', '.join(replaced)}. Starting the ranks again.")


def _attempt(command: Sequence[str], hosts: list[str], stop: threading.Event) -> int:
    defaults = {f"OMPI_MCA_{name}": value for name, value in _OPEN_MPI.items()}
    ssh = {"OMPI_MCA_plm_rsh_args": " ".join(_SSH_OPTIONS)}  # The operator sets its own.
    try:
        mpirun = subprocess.Popen(
            command,
            env={**defaults, **os.environ, **ssh},
            stdin=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
    except OSError as error:
        raise UsageError(f"cannot run {command[0]}: {error.strerror}. Check --image.") from error
    errors = threading.Thread(target=relay.copy_errors, args=(mpirun,))
    errors.start()
    while mpirun.poll() is None:
        if stop.is_set():
            # Given the signal, mpirun would kill the ranks a second later, before they have saved.
            _reset_all(hosts)
        time.sleep(0.2)
    errors.join()
    if name := _SIGNALS.get(mpirun.returncode - 128):
        advice = " It may have run out of memory: see --memory." * (name == "SIGKILL")
        console.say(f"A rank was ended by {name}.{advice}")
    return mpirun.returncode


def _await_workers(hosts: list[str], stop: threading.Event) -> dict[str, str]:
    """Each worker's identity, once all answer. DNS can lag behind a pod's readiness."""
    started, next_report = time.monotonic(), 3.0
    while not stop.is_set():
        answers = _reset_all(hosts)
        missing = {host: why for host, why in answers.items() if isinstance(why, _NotReady)}
        if not missing:
            return {host: str(identity) for host, identity in answers.items()}
        waited = time.monotonic() - started
        who = f"{', '.join(map(_short, missing))} ({next(iter(missing.values()))})"
        if waited > _PATIENCE:
            raise TrainerError(
                f"no answer in {console.duration(waited)} from {who}. `trainer status` shows why a "
                "pod is not running; if it is, a network policy may be keeping the pods apart."
            )
        if waited > next_report:
            console.say(f"Waiting for {who}")
            next_report += 60
        time.sleep(1)
    raise TrainerError("the launcher was told to stop before the job had finished.")


def _reset_all(hosts: list[str]) -> dict[str, str | _NotReady]:
    with ThreadPoolExecutor(max_workers=32) as pool:
        return dict(zip(hosts, pool.map(_reset, hosts), strict=True))


def _reset(host: str) -> str | _NotReady:
    """Ranks of an earlier attempt may live on, and must not write to the run beside new ones."""
    done = subprocess.run(
        ["ssh", *_SSH_OPTIONS, host, shlex.join([*pod.ENTRY, "reset"])],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )
    if done.returncode:
        return _NotReady(done.stderr.strip().rpartition("\n")[2] or "ssh failed")
    return done.stdout.strip()


def _hosts() -> list[str]:
    try:
        lines = Path(pod.HOSTFILE).read_text().splitlines()
    except OSError as error:
        raise UsageError(
            f"cannot read {pod.HOSTFILE}: {error.strerror}. The MPI operator puts it in the "
            "launcher pod, and this command runs nowhere else."
        ) from error
    return [line.split()[0] for line in lines if line.strip()]


def _short(host: str) -> str:
    return host.partition(".")[0]
