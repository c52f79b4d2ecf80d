"""A real Kubernetes API server on loopback, with etcd, RBAC and, when asked for, the scheduler."""

import json
import os
import ssl
import subprocess
import time
import urllib.error
import urllib.request
from contextlib import ExitStack, contextmanager

from tests import support

USERS = {"admin": "system:masters", "user": "users", "stranger": "users"}
MPIJOBS = "/apis/kubeflow.org/v2beta1/namespaces/{}/mpijobs"


def eventually(condition, what, seconds=120):
    deadline = time.monotonic() + seconds
    while not (outcome := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.1)
    return outcome


class ApiError(Exception):
    pass


class ControlPlane(ExitStack):
    """Its own requests use no Kubernetes library, and so share nothing with the trainer."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.kubeconfig = folder / "kubeconfig"
        self.certificate, self.key = folder / "tls.crt", folder / "tls.key"

    def start(self):
        etcd, peer, self.url = (
            f"{scheme}://127.0.0.1:{support.free_port()}" for scheme in ("http", "http", "https")
        )
        self._write_credentials()
        self._spawn(
            self,
            "etcd",
            f"--data-dir={self.folder / 'etcd'}",
            f"--listen-client-urls={etcd}",
            f"--advertise-client-urls={etcd}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
            "--unsafe-no-fsync",
        )
        server = self._spawn(
            self,
            "kube-apiserver",
            f"--etcd-servers={etcd}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--secure-port={self.url.rpartition(':')[2]}",
            f"--tls-cert-file={self.certificate}",
            f"--tls-private-key-file={self.key}",
            f"--token-auth-file={self.folder / 'tokens.csv'}",
            "--authorization-mode=RBAC",
            f"--service-account-issuer={self.url}",
            f"--service-account-key-file={self.key}",
            f"--service-account-signing-key-file={self.key}",
            "--kubelet-preferred-address-types=InternalIP",
            "--disable-admission-plugins=TaintNodesByCondition",  # No kubelet would lift the taint.
        )

        def is_ready():
            assert server.poll() is None, (self.folder / "kube-apiserver.log").read_text()[-3000:]
            return self.answers("/readyz")

        eventually(is_ready, "the API server")

    @contextmanager
    def scheduler(self):
        with ExitStack() as stack:
            flags = (f"--kubeconfig={self.kubeconfig}", "--leader-elect=false", "--secure-port=0")
            self._spawn(stack, "kube-scheduler", *flags)
            yield

    def install_crd(self):
        crd = support.shared("mpijob-crd/kubeflow.org_mpijobs.yaml")
        self.kubectl("apply", "--server-side", "-f", crd)
        eventually(lambda: self.answers(MPIJOBS.format("default")), "the MPIJob resource")

    def kubectl(self, *arguments, status=0):
        done = subprocess.run(
            [support.program("kubectl"), f"--cache-dir={self.folder / 'cache'}", *arguments],
            env=os.environ | {"KUBECONFIG": str(self.kubeconfig)},
            capture_output=True,
            text=True,
        )
        assert done.returncode == status, done.stderr
        return done

    def request(self, method, path, body=None):
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": "Bearer admin-token", "Content-Type": kind}
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(self.url + path, data, headers, method=method)
        try:
            with self._opener.open(request, timeout=60) as answer:
                text = answer.read()
        except urllib.error.HTTPError as error:
            raise ApiError(error.read().decode()) from None
        return json.loads(text) if text.startswith(b"{") else text

    def answers(self, path):
        try:
            return self.request("GET", path) is not None
        except (ApiError, OSError):
            return False

    def _write_credentials(self):
        subprocess.run(
            [
                *(support.program("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes"),
                *("-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"),
                *("-keyout", self.key, "-out", self.certificate),
            ],
            check=True,
            capture_output=True,
        )
        trust = urllib.request.HTTPSHandler(
            context=ssl.create_default_context(cafile=self.certificate)
        )
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), trust)
        tokens = (f"{user}-token,{user},{user},{group}\n" for user, group in USERS.items())
        (self.folder / "tokens.csv").write_text("".join(tokens))
        self.kubeconfig.write_text(json.dumps(self.settings()))

    def settings(self, namespace="default"):
        """A kubeconfig with a context for each user, and one whose token is not known."""
        names = [*USERS, "expired"]
        cluster = {"server": self.url, "certificate-authority": str(self.certificate)}
        return {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "admin",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": name, "user": {"token": f"{name}-token"}} for name in names],
            "contexts": [
                {"name": name, "context": {"cluster": "test", "user": name, "namespace": namespace}}
                for name in names
            ],
        }

    def _spawn(self, stack, name, *flags):
        with (self.folder / f"{name}.log").open("w") as log:
            process = subprocess.Popen(
                [support.program(name), *flags],
                cwd=self.folder,
                env={"HOME": str(self.folder)},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        stack.callback(process.wait)
        stack.callback(process.kill)
        return process
