"""What the MPI operator and a kubelet would write to the API server, written at a test's word.

Neither can run without a container engine. The server still validates and admits all of it, and
fetches logs from the stand-in kubelet as it would from a real one.
"""

import ssl
import threading
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from tests.cluster.control_plane import MPIJOBS

LOG_NODE = "with-kubelet"


class Kubelet(ThreadingHTTPServer):
    """Serves the lines that `write` was given."""

    def __init__(self, plane):
        super().__init__(("127.0.0.1", 0), _Logs)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(plane.certificate, plane.key)
        self.socket = context.wrap_socket(self.socket, server_side=True)
        self.logs = defaultdict(list)
        status = {
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": self.server_port}},
        }
        node = {"metadata": {"name": LOG_NODE}, "spec": {"unschedulable": True}, "status": status}
        plane.request("POST", "/api/v1/nodes", node)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def write(self, namespace, pod, *lines):
        self.logs[namespace, pod] += [(datetime.now(UTC), line) for line in lines]


class _Logs(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        query = {name: values[0] for name, values in parse_qs(url.query).items()}
        since = datetime.now(UTC) - timedelta(seconds=int(query.get("sinceSeconds", 10**6)))
        lines = [
            f"{time:%Y-%m-%dT%H:%M:%S.%f}{number:03}Z " * ("timestamps" in query) + f"{line}\n"
            for number, (time, line) in enumerate(self.server.logs[tuple(url.path.split("/")[2:4])])
            if time >= since
        ]
        body = "".join(lines[-int(query.get("tailLines", 10**6)) :]).encode()
        self.send_response(200)
        self.send_header("Content-Type", "text/plain")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Namespace:
    """A namespace at the `restricted` Pod Security level, in which the test is the operator."""

    def __init__(self, plane, kubelet, name):
        self.plane, self.kubelet, self.name = plane, kubelet, name
        self._core, self._jobs = f"/api/v1/namespaces/{name}", MPIJOBS.format(name)

    def create(self):
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        metadata = {"name": self.name, "labels": labels}
        self.plane.request("POST", "/api/v1/namespaces", {"metadata": metadata})
        self.add("serviceaccounts", "default")
        return self

    def add(self, plural, name, **fields):
        body = {"metadata": {"name": name}, **fields}
        return self.plane.request("POST", f"{self._core}/{plural}", body)

    def jobs(self):
        return {j["metadata"]["name"]: j for j in self.plane.request("GET", self._jobs)["items"]}

    def pods(self):
        items = self.plane.request("GET", f"{self._core}/pods")["items"]
        return {pod["metadata"]["name"]: pod for pod in items}

    def set_conditions(self, name, *conditions):
        """Each is a type that is true, or a whole condition."""
        whole = [{"type": c} if isinstance(c, str) else c for c in conditions]
        status = {"conditions": [{"status": "True", **condition} for condition in whole]}
        self.plane.request("PATCH", f"{self._jobs}/{name}/status", {"status": status})

    def add_pod(self, name, role, suffix, node=LOG_NODE, **added):
        replicas = self.jobs()[name]["spec"]["mpiReplicaSpecs"][role]
        template, pod = replicas["template"], f"{name}-{role.lower()}-{suffix}"
        labels = template["metadata"]["labels"] | {
            "training.kubeflow.org/job-name": name,
            "training.kubeflow.org/job-role": role.lower(),
        }
        spec = template["spec"] | {"restartPolicy": replicas["restartPolicy"], "nodeName": node}
        spec |= added
        body = {"metadata": template["metadata"] | {"name": pod, "labels": labels}, "spec": spec}
        self.plane.request("POST", f"{self._core}/pods?fieldValidation=Strict", body)
        return pod

    def start(self, name):
        """Bring the job up, and return its launcher's name."""
        for index in range(self.jobs()[name]["spec"]["mpiReplicaSpecs"]["Worker"]["replicas"]):
            self.set_pod(self.add_pod(name, "Worker", index), "Running", running={})
        self.set_conditions(name, "Created", "Running")
        return self.start_launcher(name, "a")

    def start_launcher(self, name, suffix):
        launcher = self.add_pod(name, "Launcher", suffix)
        self.set_pod(launcher, "Running", running={})
        return launcher

    def set_pod(self, pod, phase, status=None, last=None, **state):
        container = self.pods()[pod]["spec"]["containers"][0]
        about = {"name": container["name"], "image": container["image"], "imageID": ""}
        about |= {"ready": False, "restartCount": 0, "state": state, "lastState": last or {}}
        body = {"status": {"phase": phase, "containerStatuses": [about], **(status or {})}}
        self.plane.request("PATCH", f"{self._core}/pods/{pod}/status", body)

    def exit(self, pod, code):
        self.set_pod(pod, "Failed" if code else "Succeeded", terminated={"exitCode": code})

    def delete_pods(self):
        self.plane.request("DELETE", f"{self._core}/pods?gracePeriodSeconds=0")

    def log(self, pod, *lines):
        self.kubelet.write(self.name, pod, *lines)

    def warn(self, subject, reason, message):
        involved = {"name": subject, "namespace": self.name}
        event = {"type": "Warning", "reason": reason, "message": message}
        self.add("events", f"{subject}.{reason.lower()}", involvedObject=involved, **event)
