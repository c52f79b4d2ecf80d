"""A network for rehearsed pods: a bridge in a namespace of its own, with no route out."""

import ctypes
import itertools
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import psutil

from tests import support
from tests.cluster.control_plane import eventually

_SUBNET = "198.51.100"  # Reserved for documentation.
_CLONE_NEWNET = 0x40000000
_TOOLS = {"PATH": "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}


def require_namespaces():
    for name in ("sshd", "ssh", "ssh-keygen", "mpirun", "ip", "unshare", "nsenter", "setpriv"):
        support.program(name)
    trial = "ip link add name a type veth peer name b && setpriv --reuid 1000 true"
    command = ["unshare", "--net", "--mount", "--pid", "--fork", "sh", "-c", trial]
    if subprocess.run(command, env=_TOOLS, capture_output=True).returncode:
        support.unavailable("making network namespaces and changing user needs root")


class Sandbox:
    """A network and a host name, held open by a sleeping process."""

    def __init__(self, stack):
        hold = "setpriv --pdeathsig KILL unshare --net --uts sleep 3600"
        self.process = subprocess.Popen(hold.split())
        stack.callback(self.close)
        eventually(lambda: psutil.Process(self.process.pid).name() == "sleep", "a namespace")
        self.enter = ["nsenter", f"--target={self.process.pid}", "--net", "--uts"]
        self.run("ip link set lo up")

    def run(self, script):
        subprocess.run([*self.enter, "sh", "-ec", script], env=_TOOLS, check=True)

    def close(self):
        self.process.kill()
        self.process.wait()


class Network(ExitStack):
    def __init__(self):
        super().__init__()
        self.address, self._numbers = f"{_SUBNET}.1", itertools.count(2)
        self.switch = Sandbox(self)
        self.switch.run(  # Without an address of its own, a bridge changes it as ports come and go.
            "ip link add name switch address 02:00:00:00:00:01 up type bridge;"
            f"ip address add {self.address}/24 dev switch"
        )

    def connect(self, sandbox):
        number = next(self._numbers)
        self.switch.run(
            f"ip link add name port{number} type veth peer name eth0 netns {sandbox.process.pid};"
            f"ip link set port{number} master switch up"
        )
        sandbox.run(f"ip address add {_SUBNET}.{number}/24 dev eth0; ip link set eth0 up")
        return f"{_SUBNET}.{number}"

    def publish(self, port):
        """Let the pods reach a server that listens on this machine's loopback."""

        def listen():  # A thread may change its network, and a socket stays where it was made.
            with open(f"/proc/{self.switch.process.pid}/ns/net") as namespace:
                assert ctypes.CDLL(None).setns(namespace.fileno(), _CLONE_NEWNET) == 0
            return socket.create_server((self.address, port))

        def serve():
            with suppress(OSError):
                while near := listener.accept()[0]:
                    far = socket.create_connection(("127.0.0.1", port))
                    for ends in ((near, far), (far, near)):
                        threading.Thread(target=_relay, args=ends, daemon=True).start()

        with ThreadPoolExecutor(1) as visitor:
            listener = self.enter_context(visitor.submit(listen).result())
        self.callback(listener.shutdown, socket.SHUT_RDWR)
        threading.Thread(target=serve, daemon=True).start()
        return f"http://{self.address}:{port}"


def _relay(source, target):
    with source, suppress(OSError):
        while data := source.recv(1 << 18):
            target.sendall(data)
        target.shutdown(socket.SHUT_WR)
