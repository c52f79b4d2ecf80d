"""Quotas, queues and the NetworkPolicy, against a real API server."""

import base64
import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import yaml

from tests.cluster.control_plane import MPIJOBS, ApiError, eventually
from tests.cluster.support import pod

GPUS, QUEUE = "requests.nvidia.com/gpu", "kueue.x-k8s.io/queue-name"
FIXED = "submit --gpus-per-worker 1 --workers 3 --discard-results"
ELASTIC = "submit --gpus-per-worker 1 --workers 8 --min-workers 2 -- --output s3://b/demo"


def add_quota(namespace, hard, used=None, **spec):
    """With the status that the quota controller would write."""
    namespace.add("resourcequotas", "team", spec={"hard": hard, **spec})
    status = {"hard": hard, "used": used or dict.fromkeys(hard, "0")}
    path = f"/api/v1/namespaces/{namespace.name}/resourcequotas/team/status"
    namespace.plane.request("PATCH", path, {"status": status})


def workers(namespace):
    return namespace.jobs()["demo"]["spec"]["mpiReplicaSpecs"]["Worker"]["replicas"]


@pytest.mark.parametrize(
    ("hard", "used", "size"),
    [
        ({GPUS: "4"}, None, 4),
        ({GPUS: "4"}, {GPUS: "1"}, 3),
        ({"pods": "4"}, None, 3),
        ({"limits.cpu": "12"}, None, 3),
        ({"memory": "51Gi"}, None, 5),
    ],
)
def test_an_elastic_job_asks_for_what_the_quota_admits(
    namespace, cluster_command, hard, used, size
):
    add_quota(namespace, hard, used)
    assert f"Submitted demo: 2 to {size} workers" in cluster_command(ELASTIC).err
    assert workers(namespace) == size
    namespace.start("demo")  # The server's own quota check admits all its pods…
    with pytest.raises(ApiError, match="exceeded quota"):
        namespace.add_pod("demo", "Worker", size)  # …and no more.
    said = cluster_command(f"scale demo --workers {size + 1}", status=2).err
    assert f"room for {size} workers" in said
    cluster_command("scale demo --workers 2")
    cluster_command(f"scale demo --workers {size}")


def test_a_job_that_could_never_start_is_refused(namespace, cluster_command):
    add_quota(namespace, {GPUS: "1"})
    for command in (FIXED, ELASTIC):
        assert "would never start" in cluster_command(command, status=2).err
    assert namespace.jobs() == {}


def test_a_quota_for_other_pods_does_not_count(namespace, cluster_command):
    rule = {"scopeName": "PriorityClass", "operator": "In", "values": ["urgent"]}
    add_quota(namespace, {"pods": "1"}, scopeSelector={"matchExpressions": [rule]})
    cluster_command(ELASTIC)
    assert workers(namespace) == 8


class DefaultQueue(BaseHTTPRequestHandler):
    """Labels each job, as Kueue's webhook does where a LocalQueue is named `default`."""

    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        path = f"/metadata/labels/{QUEUE.replace('/', '~1')}"
        patch = json.dumps([{"op": "add", "path": path, "value": "default"}]).encode()
        answer = {"uid": review.pop("request")["uid"], "allowed": True, "patchType": "JSONPatch"}
        answer["patch"] = base64.b64encode(patch).decode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(review | {"response": answer}).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def default_queue(namespace, render_job):
    plane, context = namespace.plane, ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(plane.certificate, plane.key)
    hooks = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"
    with ThreadingHTTPServer(("127.0.0.1", 0), DefaultQueue) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        rule = {"apiGroups": ["kubeflow.org"], "apiVersions": ["*"], "resources": ["mpijobs"]}
        hook = {
            "name": "queue.example.com",
            "rules": [rule | {"operations": ["CREATE"]}],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace.name}},
            "clientConfig": {
                "url": f"https://127.0.0.1:{server.server_port}",
                "caBundle": base64.b64encode(plane.certificate.read_bytes()).decode(),
            },
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }
        plane.request("POST", hooks, {"metadata": {"name": namespace.name}, "webhooks": [hook]})
        trial = ("POST", MPIJOBS.format(namespace.name) + "?dryRun=All", render_job("--cpu-only"))
        eventually(lambda: QUEUE in plane.request(*trial)["metadata"]["labels"], "the webhook")
        yield
        plane.request("DELETE", f"{hooks}/{namespace.name}")
        server.shutdown()


def test_a_default_queue_is_treated_like_a_named_one(
    namespace, default_queue, cluster_command, render_job
):
    named = render_job("--gpus-per-worker 1 --spot --queue default")
    for _ in range(2):  # The second replaces an ended job.
        cluster_command(f"{FIXED} --spot")
        job = namespace.jobs()["demo"]
        assert pod(job, "Launcher")["tolerations"] == pod(named, "Launcher")["tolerations"]
        namespace.set_conditions("demo", "Failed")
    assert "cannot be elastic" in cluster_command(ELASTIC, status=2).err


def test_a_named_queue_is_refused_for_an_elastic_job(cluster_command):
    line = ELASTIC.replace(" -- ", " --dry-run --queue team -- ")
    assert "Remove --min-workers or --queue" in cluster_command(line, status=2).err


def policies(namespace):
    path = f"/apis/networking.k8s.io/v1/namespaces/{namespace.name}/networkpolicies"
    return namespace.plane.request("GET", path)["items"]


def test_the_policy_admits_the_jobs_own_pods_and_belongs_to_the_job(namespace, cluster_command):
    cluster_command(f"{FIXED} --name other --no-network-policy")
    for _ in range(2):
        cluster_command(FIXED)
        (policy,) = policies(namespace)
        owners = [owner["uid"] for owner in policy["metadata"]["ownerReferences"]]
        assert owners == [namespace.jobs()["demo"]["metadata"]["uid"]]
        namespace.set_conditions("demo", "Failed")
    _, shown = yaml.safe_load_all(cluster_command(f"{FIXED} --dry-run").out)
    spec = policy["spec"]
    assert spec == shown["spec"]
    assert spec["ingress"] == [{"from": [{"podSelector": spec["podSelector"]}]}]
    assert spec["policyTypes"] == ["Ingress"]
    namespace.start("other")
    namespace.start("demo")
    wanted, pods = spec["podSelector"]["matchLabels"].items(), namespace.pods()
    chosen = [name for name in pods if wanted <= pods[name]["metadata"]["labels"].items()]
    assert chosen == [name for name in pods if name.startswith("demo-")]


def test_without_the_right_to_a_policy_no_job_starts_unasked(namespace, cluster_command):
    role = ("role", "old", "--verb=create,list", "--resource=mpijobs.kubeflow.org,pods")
    for words in (role, ("rolebinding", "old", "--role=old", "--user=user")):
        namespace.plane.kubectl("create", *words, "--namespace", namespace.name)
    assert "--no-network-policy" in cluster_command(f"{FIXED} --context user", status=1).err
    assert namespace.jobs() == {}
    cluster_command(f"{FIXED} --context user --no-network-policy")
