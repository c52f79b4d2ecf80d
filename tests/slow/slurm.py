"""A one-node Slurm cluster on loopback, in a network namespace of its own."""

import os
import secrets
import subprocess
from contextlib import ExitStack

from tests import support
from tests.cluster.control_plane import eventually
from tests.cluster.network import Sandbox, require_namespaces

_CONFIGURATION = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket,cred_expire=10
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=2,batch_sched_delay=0
MailProg=/bin/true
NodeName=localhost NodeAddr=127.0.0.1 CPUs=8
PartitionName=all Nodes=localhost Default=YES State=UP
"""


class Slurm(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.environment = os.environ | {"SLURM_CONF": str(folder / "slurm.conf")}

    def start(self):
        daemons = [support.program(name) for name in ("munged", "slurmctld", "slurmd")]
        require_namespaces()
        self.sandbox = Sandbox(self)
        # The resolver gives no IPv4 address to a machine whose only one is 127.0.0.1.
        self.sandbox.run("hostname localhost; ip address add 127.0.0.2/8 dev lo")
        (self.folder / "slurm.conf").write_text(_CONFIGURATION.format(folder=self.folder))
        (self.folder / "munge.key").touch(mode=0o600)
        (self.folder / "munge.key").write_bytes(secrets.token_bytes(128))
        files = {"socket": "socket", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
        paths = (f"--{flag}={self.folder}/munge.{name}" for flag, name in files.items())
        self._spawn(daemons[0], "--foreground", "--force", *paths)
        eventually((self.folder / "munge.socket").exists, "munged")
        self._spawn(daemons[1], "-D")
        self._spawn(daemons[2], "-D")
        eventually(lambda: "idle" in self.run("sinfo", status=None).stdout, "the node")
        self.callback(self._cancel_all)

    def run(self, *words, status=0):
        done = subprocess.run(
            [*self.sandbox.enter, *map(str, words)],
            env=self.environment,
            cwd=self.folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=900,
        )
        assert status in (None, done.returncode), done.stderr
        return done

    def _cancel_all(self):
        self.run("scancel", "--partition=all")
        eventually(lambda: not self.run("squeue", "--noheader").stdout, "the jobs to end")

    def _spawn(self, *words):
        with (self.folder / f"{os.path.basename(words[0])}.log").open("w") as log:
            process = subprocess.Popen(
                [*self.sandbox.enter, *words], env=self.environment, stdout=log, stderr=log
            )
        self.callback(process.wait)
        self.callback(process.terminate)
