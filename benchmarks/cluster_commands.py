"""`python -m benchmarks.cluster_commands`: time the commands for a cluster beside kubectl.

The API server is the tests' real one, on loopback. Each time is that of a new process.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

from tests import support
from tests.cluster.control_plane import ControlPlane
from tests.cluster.stand_ins import Kubelet, Namespace
from trainer.report.table import table

ROUNDS = 5
JOB = ["--name=job", "--cpu-only", "--workers=2", "--min-workers=1", "--", "--output=s3://runs/job"]
LAUNCHER = "training.kubeflow.org/job-name=job,training.kubeflow.org/job-role=launcher"
RESIZED = {"spec": {"mpiReplicaSpecs": {"Worker": {"replicas": 3}}}}
COMMANDS = {  # our flags, and kubectl's words
    "submit": (JOB, ["apply", "--filename=job.yaml"]),
    "status": (["job"], ["describe", "mpijob", "job"]),
    "logs": (["job"], ["logs", f"--selector={LAUNCHER}"]),
    "scale": (
        ["job", "--workers=3"],
        ["patch", "mpijob", "job", "--type=merge", f"--patch={json.dumps(RESIZED)}"],
    ),
    "cancel": (["job"], ["delete", "--filename=job.yaml", "--wait=false"]),
}


def one_job(namespace: Namespace, folder: Path, side: str) -> dict[str, float]:
    (folder / "config").write_text(json.dumps(namespace.plane.settings(namespace.name)))
    env = {"PATH": os.environ["PATH"], "HOME": str(folder), "KUBECONFIG": str(folder / "config")}
    env |= {"AWS_EC2_METADATA_DISABLED": "true", "AWS_ENDPOINT_URL": "http://127.0.0.1:9"}
    env |= {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test"}

    def run(*words: str) -> bytes:
        return subprocess.check_output(words, cwd=folder, env=env, stderr=subprocess.DEVNULL)

    trainer, seconds = (sys.executable, "-m", "trainer"), {}
    (folder / "job.yaml").write_bytes(run(*trainer, "submit", "--dry-run", *JOB))
    for name, (ours, theirs) in COMMANDS.items():
        words = [*trainer, name, *ours] if side == "trainer" else [support.program(side), *theirs]
        began = time.perf_counter()
        run(*words)
        seconds[name] = time.perf_counter() - began
        if name == "submit":
            namespace.log(namespace.start("job"), "a line")
    return seconds


def main() -> None:
    sides, times = ("trainer", "kubectl"), defaultdict(list)
    with tempfile.TemporaryDirectory() as name, ControlPlane(Path(name)) as plane:
        plane.start()
        plane.install_crd()
        has = {"cpu": "16", "memory": "64Gi", "pods": "110"}
        node = {"metadata": {"name": "node"}, "status": {"capacity": has}}
        plane.request("POST", "/api/v1/nodes", node)
        kubelet = plane.enter_context(Kubelet(plane))
        plane.callback(kubelet.shutdown)
        for number, side in enumerate(sides * ROUNDS):
            namespace = Namespace(plane, kubelet, f"round-{number}").create()
            for command, seconds in one_job(namespace, Path(name), side).items():
                times[command, side].append(seconds)
    rows = [[name, *(f"{median(times[name, side]):.2f}" for side in sides)] for name in COMMANDS]
    print(table([["seconds of", *sides], *rows], left=(0,)))


if __name__ == "__main__":
    main()
