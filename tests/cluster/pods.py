"""Pods made of Linux namespaces, set up as the MPI operator and a kubelet would.

Each pod has its own network, host name, processes, /dev/shm and home, and runs its manifest's
command as its manifest's user, with no capabilities. This machine's programs stand in for the
image.
"""

import json
import shlex
import signal
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil

from tests import support
from tests.cluster.control_plane import eventually
from tests.cluster.network import Sandbox

_HOME = "/home/trainer"
_IMAGE_ENVIRONMENT = {
    "PATH": f"{Path(sys.executable).parent}:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    "PYTHONPATH": str(support.ROOT),
    "HOME": _HOME,
    "LANG": "C.UTF-8",
    "AWS_EC2_METADATA_DISABLED": "true",
}


class Job:
    """Does for one MPIJob what the operator does, a step at a time."""

    def __init__(self, network, folder, manifest, secrets=None):
        self.network, self.folder, self.secrets = network, folder, secrets or {}
        self.spec, self.name = manifest["spec"], manifest["metadata"]["name"]
        self.domain = f"{self.name}.{manifest['metadata'].get('namespace', 'default')}.svc"
        self.addresses = {}
        self.keys, self.hosts = folder / "ssh-auth", folder / "hosts"
        self.keys.mkdir(parents=True)
        key = self.keys / "id_rsa"
        make_key = ["ssh-keygen", "-q", "-t", "ecdsa", "-b", "521", "-m", "PEM", "-N", ""]
        subprocess.run([*make_key, "-f", key], check=True)
        (self.keys / "authorized_keys").write_text(key.with_suffix(".pub").read_text())
        key.chmod(0o644)  # As Kubernetes mounts a Secret: owned by root, and open to all.
        self.keys.chmod(0o1777)
        self.update_dns()
        self.config = folder / "config"
        self.config.mkdir()
        self.scale(self.spec["mpiReplicaSpecs"]["Worker"]["replicas"])

    def scale(self, count):
        """Rewrite the hostfile, in one step as a kubelet does. The test adds and deletes pods."""
        self.worker_names = [f"{self.name}-worker-{index}" for index in range(count)]
        slots = self.spec["slotsPerWorker"]
        lines = (f"{name}.{self.domain} slots={slots}\n" for name in self.worker_names)
        (self.config / "next").write_text("".join(lines))
        (self.config / "next").rename(self.config / "hostfile")

    def update_dns(self):
        lines = (f"{address} {name}.{self.domain}\n" for name, address in self.addresses.items())
        self.hosts.write_text("127.0.0.1 localhost\n" + "".join(lines))

    def worker(self, index, in_dns=True):
        pod = self.pod("Worker", self.worker_names[index], {"K_MPI_JOB_ROLE": "worker"})
        eventually(pod.is_ready, "the readiness probe")
        self.addresses[self.worker_names[index]] = pod.address
        if in_dns:
            self.update_dns()
        return pod

    def launcher(self):
        slots = self.spec["slotsPerWorker"]
        added = {
            "K_MPI_JOB_ROLE": "launcher",
            "OMPI_MCA_orte_keep_fqdn_hostnames": "true",
            "OMPI_MCA_orte_default_hostfile": "/etc/mpi/hostfile",
            "OMPI_MCA_orte_set_default_slots": str(slots),
            "OMPI_MCA_plm_rsh_args": "-o ConnectionAttempts=10",
            "NVIDIA_VISIBLE_DEVICES": "",
            "NVIDIA_DRIVER_CAPABILITIES": "",
        }
        return self.pod("Launcher", f"{self.name}-launcher", added)

    def pod(self, role, hostname, added):
        return Pod(self, role, hostname, _IMAGE_ENVIRONMENT, added)


class Pod:
    def __init__(self, job, role, hostname, of_image, added):
        self.job, self.role = job, role
        self.spec = job.spec["mpiReplicaSpecs"][role]["template"]["spec"]
        self.container = self.spec["containers"][0]
        self.user = self.spec["securityContext"]["runAsUser"]
        self.environment = dict(of_image)
        for source in self.container.get("envFrom", []):
            self.environment |= job.secrets[source["secretRef"]["name"]]
        self.environment |= {v["name"]: _expand(v["value"]) for v in self.container.get("env", [])}
        self.environment |= added

        self.sandbox = Sandbox(job.network)
        self.sandbox.run(f"hostname {hostname}")
        self.address = job.network.connect(self.sandbox)
        self.folder = job.folder / self.address
        files = {
            "passwd": f"root:*:0:0::/root:/bin/sh\ntrainer:*:1000:1000::{_HOME}:/bin/sh\n",
            "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
        }
        (self.folder / "etc" / "mpi").mkdir(parents=True)
        for name, text in files.items():
            (self.folder / "etc" / name).write_text(text)
        (self.folder / "shm").mkdir()
        (self.folder / "shm").chmod(0o1777)
        self.start()
        job.network.callback(self.kill)

    def start(self):
        """Start the container, or start it again in the same pod."""
        words = map(_expand, self.container["command"] + self.container.get("args", []))
        script = f"{self._mounts()}\nexec {shlex.join(self._as_user(words))}"
        own = (
            "setpriv --pdeathsig KILL unshare --mount --ipc --pid --fork --kill-child --mount-proc"
        )
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(
                [*self.sandbox.enter, *own.split(), "sh", "-ec", script],
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    @property
    def log(self):
        return (self.folder / "log").read_text(errors="replace")

    @property
    def first_process(self):
        return psutil.Process(self.process.pid).children()[0]

    def is_ready(self):
        assert self.process.poll() is None, self.log
        port = self.container["readinessProbe"]["tcpSocket"]["port"]
        knock = [*self.job.network.switch.enter, "bash", "-c", f": </dev/tcp/{self.address}/{port}"]
        return subprocess.run(knock, capture_output=True).returncode == 0

    @property
    def status(self):
        """Rank 0's heartbeat, if that rank is in this pod."""
        with suppress(FileNotFoundError):
            return json.loads((self.folder / "shm/trainer-pod/status.json").read_text())
        return {}

    def await_line(self, text, count=1):
        def seen():
            running = self.process.poll() is None
            assert running or self.log.count(text) >= count, self.log
            return self.log.count(text) >= count

        eventually(seen, text, seconds=300)

    def wait(self, seconds=400):
        return self.process.wait(timeout=seconds)

    def delete(self):
        """As the kubelet does: the preStop hook, then SIGTERM to the first process alone."""
        if hook := self.container.get("lifecycle", {}).get("preStop"):
            enter = ["nsenter", f"--target={self.first_process.pid}", "--all"]
            command = [*enter, *self._as_user(hook["exec"]["command"])]
            subprocess.run(command, env=self.environment, check=True, timeout=300)
        self.first_process.send_signal(signal.SIGTERM)
        status = self.wait()
        self.sandbox.close()
        return status

    def vanish(self):
        """As when its node is switched off: no hook runs, and no connection is closed."""
        self.sandbox.run("ip link set eth0 down")
        self.kill()

    def kill(self):
        """Every process of the container at once, as when it runs out of memory."""
        if self.process.poll() is None:
            with suppress(psutil.NoSuchProcess, IndexError):
                self.first_process.kill()
            self.process.wait()

    def _as_user(self, words):
        user = [f"--reuid={self.user}", f"--regid={self.user}", "--clear-groups"]
        confined = ["--bounding-set=-all", "--inh-caps=-all", "--no-new-privs", "--pdeathsig=KILL"]
        return ["setpriv", *user, *confined, "env", f"--chdir={_HOME}", *words]

    def _mounts(self):
        """Python and the checkout stay visible, even from below a folder that only root opens."""
        kept = sorted({Path(sys.base_prefix), Path(sys.prefix), support.ROOT})
        closed = {p for path in kept for p in path.parents if not p.stat().st_mode & stat.S_IXOTH}
        binds = {path: path for path in kept} | {
            self.job.keys: self.job.spec["sshAuthMountPath"],
            self.job.hosts: "/etc/hosts",
            self.folder / "shm": "/dev/shm",
        }
        binds |= {self.job.config: "/etc/mpi"} if self.role == "Launcher" else {}
        steps = [
            ["mount", "-t", "overlay", "-o", f"lowerdir={self.folder}/etc:/etc", "none", "/etc"],
            ["mount", "-t", "tmpfs", "none", "/run"],
        ]
        for number, source in enumerate(binds):
            steps += [["mkdir" if source.is_dir() else "touch", f"/run/{number}"]]
            steps += [["mount", "--bind", source, f"/run/{number}"]]
        for folder in sorted({Path("/home"), Path("/tmp"), *closed}, reverse=True):
            steps += [["mount", "-t", "tmpfs", "none", folder]]
        steps += [["install", "-d", "-o", self.user, _HOME]]
        for number, (source, target) in enumerate(binds.items()):
            steps += [["mkdir", "-p", target]] * source.is_dir()
            steps += [["mount", "--bind", f"/run/{number}", target]]
        return "\n".join(shlex.join(map(str, step)) for step in steps)


def delete_together(*pods):
    """Delete pods at the same moment, and return the exit status of each."""
    with ThreadPoolExecutor() as kubelets:
        return list(kubelets.map(Pod.delete, pods))


def _expand(text):
    assert "$(" not in text.replace("$$", "")
    return text.replace("$$", "$")
