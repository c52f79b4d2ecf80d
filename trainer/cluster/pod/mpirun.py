"""One run of mpirun, on the workers that the launcher has chosen."""

from __future__ import annotations

import os
import signal
import subprocess
import tempfile
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from types import TracebackType

import psutil

from trainer import console
from trainer.cluster import pod
from trainer.cluster.pod import relay, ssh
from trainer.errors import UsageError

_SIGNALS = {number.value: number.name for number in signal.Signals}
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


class Mpirun:
    """Runs the manifest's command, with its `-np` and `--hostfile` set to match `slots`."""

    def __init__(
        self, command: Sequence[str], slots: Mapping[str, int], addresses: Mapping[str, str]
    ) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="mpirun-")
        hostfile, hosts = (Path(self._folder.name, name) for name in ("hostfile", "ssh_config"))
        hostfile.write_text("".join(f"{host} slots={count}\n" for host, count in slots.items()))
        hosts.write_text("".join(f"Host {host}\nHostName {addresses[host]}\n" for host in slots))
        words = list(command)
        for flag, value in (("-np", sum(slots.values())), ("--hostfile", hostfile)):
            if flag in words:
                words[words.index(flag) + 1] = str(value)
        defaults = {f"OMPI_MCA_{name}": value for name, value in _OPEN_MPI.items()}
        in_place_of_the_operators = {
            "OMPI_MCA_plm_rsh_args": " ".join([f"-F {hosts}", *ssh.options(pod.SILENCE_SECONDS)]),
            "OMPI_MCA_orte_default_hostfile": str(hostfile),
        }
        try:
            self._process = subprocess.Popen(
                words,
                env={**defaults, **os.environ, **in_place_of_the_operators},
                stdin=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                start_new_session=True,
            )
        except OSError as error:
            raise UsageError(f"cannot run {words[0]}: {error.strerror}. Check --image.") from error
        self._relay = threading.Thread(target=relay.copy_errors, args=(self._process,))
        self._relay.start()

    def __enter__(self) -> Mpirun:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        """Kill mpirun if it is still running, and with it any ssh that hangs on a lost node."""
        if self._process.poll() is None:
            with suppress(psutil.Error):
                children = psutil.Process(self._process.pid).children(recursive=True)
                self._process.kill()
                self._process.wait()
                for child in children:
                    with suppress(psutil.Error):
                        child.kill()
                psutil.wait_procs(children, timeout=1)
        self._relay.join()
        self._folder.cleanup()
        if name := _SIGNALS.get(self._process.wait() - 128):
            advice = " It may have run out of memory: see --memory." * (name == "SIGKILL")
            console.say(f"A rank was ended by {name}.{advice}")

    def wait(self, seconds: float) -> int | None:
        """The exit status, or None if mpirun is still running after that long."""
        with suppress(subprocess.TimeoutExpired):
            return self._process.wait(seconds)
        return None
