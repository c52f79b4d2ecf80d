"""A worker pod: an sshd through which mpirun starts ranks, and the means to stop those ranks."""

from __future__ import annotations

import json
import os
import secrets
import shlex
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import psutil

from trainer.cluster import pod
from trainer.errors import TrainerError
from trainer.training import heartbeat

# This folder is in memory, so credentials touch no disk. It outlives a restart of the container,
# but not the pod.
_STATE = Path(pod.SHARED_MEMORY, "trainer-pod")
_IDENTITY = _STATE / "identity"
_ENVIRONMENT = _STATE / "environment"
_DRAINING = _STATE / "draining"
_STATUS = _STATE / "status.json"
_MARK = "TRAINER_POD"
_SSHD = "/usr/sbin/sshd"
_SSHD_OPTIONS = {
    "Port": pod.SSH_PORT,
    "HostKey": pod.KEY,  # The image holds no private key.
    "AuthorizedKeysFile": f"{pod.KEY_FOLDER}/authorized_keys",
    "PidFile": "none",
    "AuthenticationMethods": "publickey",
    "DisableForwarding": "yes",
    "StrictModes": "no",  # A Secret volume belongs to root, and its folder is open to all.
    "LogLevel": "FATAL",  # Anything more logs each knock of the readiness probe.
    # ssh gives commands a bare environment. Ranks need this pod's own: its PATH, its GPUs, its
    # Secrets and whatever a webhook has added for the service account.
    "ForceCommand": f'. {_ENVIRONMENT} && eval "$SSH_ORIGINAL_COMMAND"',
}


def serve() -> NoReturn:
    options = [f"-o{name}={value}" for name, value in _SSHD_OPTIONS.items()]
    try:
        _STATE.mkdir(mode=0o700, exist_ok=True)
        _DRAINING.unlink(missing_ok=True)
        if not _IDENTITY.exists():
            _IDENTITY.write_text(secrets.token_hex(8))
        added = {_MARK: _IDENTITY.read_text(), heartbeat.VARIABLE: str(_STATUS)}
        _ENVIRONMENT.write_bytes(_exports({**os.environ, **added}))
        os.execv(_SSHD, [_SSHD, "-D", "-e", "-f", os.devnull, *options])
    except OSError as error:
        raise TrainerError(
            f"cannot start the worker's sshd: {error.filename or _SSHD}: {error.strerror}. "
            "docs/cluster.md lists what an image needs."
        ) from error


def report() -> None:
    """Tell the launcher twice a second who this worker is and how it is, until it hangs up."""
    who = {"identity": _IDENTITY.read_text(), "address": os.environ["SSH_CONNECTION"].split()[2]}
    with suppress(BrokenPipeError):
        while True:
            facts = {**who, "draining": _DRAINING.exists(), "status": None}
            with suppress(FileNotFoundError):
                facts["status"] = json.loads(_STATUS.read_bytes())
            os.write(1, json.dumps(facts).encode() + b"\n")
            time.sleep(0.5)


def clear() -> None:
    """Kill any ranks, and remove the status that they have left."""
    _send(psutil.Process.kill, _ranks())
    _STATUS.unlink(missing_ok=True)


def drain() -> None:
    """The preStop hook. Kubernetes' own SIGTERM would reach sshd alone."""
    _DRAINING.touch()
    stop_ranks()


def _exports(environment: dict[str, str]) -> bytes:
    names = (name for name in environment if name.isascii() and name.isidentifier())
    return os.fsencode("".join(f"export {n}={shlex.quote(environment[n])}\n" for n in names))


def stop_ranks() -> None:
    """Ask the ranks to save and leave, and kill those that outstay their time."""
    ranks = _ranks()
    _send(_ask_once, ranks)
    deadline = time.monotonic() + pod.SAVE_SECONDS
    while (ranks := [rank for rank in ranks if _is_alive(rank)]) and time.monotonic() < deadline:
        time.sleep(0.1)
    _send(psutil.Process.kill, ranks)


def _ranks() -> list[psutil.Process]:
    """The processes that mpirun started in this pod, without their own children."""
    identity = _IDENTITY.read_text()
    found = {
        process.pid: process
        for process in psutil.process_iter(["environ", "ppid"])
        if (environment := process.info["environ"] or {}).get(_MARK) == identity
        and "OMPI_COMM_WORLD_RANK" in environment
    }
    return [process for process in found.values() if process.info["ppid"] not in found]


def _ask_once(rank: psutil.Process) -> None:
    """Send SIGTERM once, however many ask: a second signal can cut a rank's exit short."""
    with suppress(FileExistsError):
        (_STATE / f"asked-{rank.pid}-{rank.create_time():.0f}").touch(exist_ok=False)
        rank.terminate()


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _send(signal: Callable[[psutil.Process], None], processes: list[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            signal(process)
