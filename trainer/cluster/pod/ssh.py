"""How the launcher reaches the workers: ssh with the job's key."""

from __future__ import annotations

import shlex
import subprocess

from trainer.cluster import pod

_KEEPALIVE_SECONDS = 2


def options(silence: int) -> list[str]:
    """ssh's options. It gives up after `silence` seconds, as a dead node closes no connection."""
    settings = {
        "BatchMode": "yes",
        "LogLevel": "ERROR",
        "ConnectTimeout": 10,
        # Names and keys are new for each job, so there is nothing to check a host against.
        "StrictHostKeyChecking": "no",
        "UserKnownHostsFile": "/dev/null",
        "ServerAliveInterval": _KEEPALIVE_SECONDS,
        "ServerAliveCountMax": silence // _KEEPALIVE_SECONDS - 1,
    }
    words = (word for name, value in settings.items() for word in ("-o", f"{name}={value}"))
    return ["-p", str(pod.SSH_PORT), "-i", pod.KEY, *words]


def start(host: str, role: str, silence: int) -> subprocess.Popen[str]:
    """Run one of the pod's roles on a worker. Its output and ssh's complaints share one pipe."""
    return subprocess.Popen(
        ["ssh", *options(silence), host, shlex.join([*pod.ENTRY, role])],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
