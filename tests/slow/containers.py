"""Rehearsed pods whose root is an image of the Dockerfile, in place of this machine's files."""

import json
import os
import shlex
import subprocess
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from tests import support
from tests.cluster import pods

STORE = Path(os.environ.get("TRAINER_TEST_IMAGES") or support.ROOT / "build" / "images")


class Image(NamedTuple):
    root: str
    environment: dict


@contextmanager
def built(target):
    """Its layers stay in `STORE`, so the next build repeats only what has changed."""
    for name in ("buildah", "debootstrap", "micromamba"):
        support.program(name)
    subprocess.run([support.ROOT / "docker" / "rehearse.sh", target, STORE], check=True)
    name = _buildah("from", "--pull-never", f"localhost/trainer:{target}")
    try:
        variables = json.loads(_buildah("inspect", name))["OCIv1"]["config"]["Env"]
        yield Image(_buildah("mount", name), dict(each.split("=", 1) for each in variables))
    finally:
        _buildah("rm", name)


def _buildah(*arguments):
    command = ["buildah", "--root", STORE / "storage", "--runroot", STORE / "run", *arguments]
    return subprocess.check_output(command, text=True).strip()


class Job(pods.Job):
    def __init__(self, image, *arguments):
        self.image = image
        super().__init__(*arguments)

    def pod(self, role, hostname, added):
        own = {"HOME": "/home/trainer", "AWS_EC2_METADATA_DISABLED": "true"}
        return Pod(self, role, hostname, self.image.environment | own, added)


class Pod(pods.Pod):
    def _mounts(self):
        """What a container writes is gone when it starts again, but for its volumes."""
        job, scratch = self.job, self.folder / "scratch"
        root, upper, work = (scratch / name for name in ("root", "upper", "work"))
        layers = f"lowerdir={job.image.root},upperdir={upper},workdir={work}"
        scratch.mkdir(exist_ok=True)
        steps = [
            ["mount", "-t", "tmpfs", "none", scratch],
            ["mkdir", root, upper, work],
            ["mount", "-t", "overlay", "-o", layers, "none", root],
            *(["mount", "--rbind", name, f"{root}{name}"] for name in ("/dev", "/proc", "/sys")),
            ["mount", "-t", "tmpfs", "-o", "size=64m", "none", root / "dev/shm"],
        ]
        # The operator's own volumes are a Secret and a ConfigMap, which are always read-only.
        binds = [(job.keys, job.spec["sshAuthMountPath"], True), (job.hosts, "/etc/hosts", False)]
        binds += [(job.config, "/etc/mpi", True)] * (self.role == "Launcher")
        for mount in self.container.get("volumeMounts", []):
            assert mount["mountPath"] == "/dev/shm", "no other volume is rehearsed"
            binds += [(self.folder / "shm", mount["mountPath"], mount.get("readOnly"))]
        for source, path, read_only in binds:
            steps += [
                ["mkdir", "-p", f"{root}{path}"] if source.is_dir() else ["touch", f"{root}{path}"]
            ]
            steps += [["mount", "-o", "bind,ro" if read_only else "bind", source, f"{root}{path}"]]
        steps += [["cd", root], ["pivot_root", ".", "mnt"], ["umount", "--lazy", "/mnt"]]
        if self.container["securityContext"].get("readOnlyRootFilesystem"):
            steps += [["mount", "-o", "remount,bind,ro", "/"]]
        return "\n".join(shlex.join(map(str, step)) for step in steps)
