"""`submit` and `cancel` against a real API server."""

import json
import os
import re
import subprocess

import pytest

from tests import support
from tests.cluster.control_plane import MPIJOBS, eventually
from trainer.cluster import lifecycle

DEMO = "submit --gpus-per-worker 1 --discard-results"
ANYTHING = {"openAPIV3Schema": {"type": "object"}}
V1_CRD = {
    "metadata": {"name": "mpijobs.kubeflow.org"},
    "spec": {
        "group": "kubeflow.org",
        "scope": "Namespaced",
        "names": {"plural": "mpijobs", "kind": "MPIJob"},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": ANYTHING}],
    },
}


def uid(namespace, name="demo"):
    return namespace.jobs()[name]["metadata"]["uid"]


def test_submit_status_and_cancel_as_a_user_runs_them(namespace):
    said = support.trainer("submit", "--gpus-per-worker", 2, "--name", "first").stderr
    assert f"trainer logs first --follow --namespace {namespace.name}" in said
    assert namespace.jobs()["first"]["spec"]["slotsPerWorker"] == 2
    assert support.trainer("status").stdout.split()[7:11] == ["first", "Pending", "1", "2"]
    support.trainer("cancel", "first")
    assert namespace.jobs() == {}


def test_the_job_is_the_one_that_the_dry_run_shows(namespace, cluster_command, tmp_path):
    namespace.add("secrets", "aws")
    flags = (
        "--spot --gpu-type a10g --queue q --deadline 1h --env-from-secret aws --env ON=y "
        "--image-pull-secret aws --toleration a=1 --cores-per-worker 3.5 -- --learning-rate 3e-5"
    )
    (tmp_path / "job.yaml").write_text(cluster_command(f"{DEMO} --dry-run --name a {flags}").out)
    namespace.plane.kubectl("apply", "-n", namespace.name, "-f", tmp_path / "job.yaml")
    cluster_command(f"{DEMO} --name b {flags}")
    assert namespace.jobs()["a"]["spec"] == namespace.jobs()["b"]["spec"]


def test_what_operators_add_reaches_the_job_and_its_pods(namespace, cluster_command):
    priority = {"metadata": {"name": "batch"}, "value": 10}
    namespace.plane.request("POST", "/apis/scheduling.k8s.io/v1/priorityclasses", priority)
    cluster_command(
        f"{DEMO} --label example.com/team=nlp --annotation 'note=a b=c' --priority-class batch "
        "--ttl 1d --ephemeral-storage 50Gi --resource rdma/hca=2 --resource hugepages-2Mi=1Gi"
    )
    namespace.start("demo")
    job, pods = namespace.jobs()["demo"], namespace.pods()
    for thing in (job, *pods.values()):
        assert thing["metadata"]["labels"]["example.com/team"] == "nlp"
        assert thing["metadata"]["annotations"]["note"] == "a b=c"
    assert [pod["spec"]["priority"] for pod in pods.values()] == [10, 10]
    assert job["spec"]["runPolicy"]["ttlSecondsAfterFinished"] == 86400
    added = {"ephemeral-storage": "50Gi", "rdma/hca": "2", "hugepages-2Mi": "1Gi"}
    for amounts in pods["demo-worker-0"]["spec"]["containers"][0]["resources"].values():
        assert amounts.items() >= added.items()


def test_temporary_credentials_need_their_token_and_the_docs_secret_has_it(
    namespace, cluster_command, tmp_path
):
    keys = {"AWS_ACCESS_KEY_ID": "ASIAEXAMPLE", "AWS_SECRET_ACCESS_KEY": "hunter2"}
    namespace.add("secrets", "partial", stringData=keys)
    assert "AWS_SESSION_TOKEN" in cluster_command(f"{DEMO} --env-from-secret partial", 2).err
    page = (support.ROOT / "docs/cluster.md").read_text()
    command = re.search(r"(?ms)^kubectl (create secret .*?\)$)", page)[1]
    env = keys | {"AWS_SESSION_TOKEN": "token"} | {k: os.environ[k] for k in ("PATH", "KUBECONFIG")}
    script = f"{support.program('kubectl')} --cache-dir={tmp_path} {command}"
    subprocess.run(["bash", "-c", script], env=env, check=True)
    cluster_command(f"{DEMO} --env-from-secret aws")


def test_a_running_job_is_refused_and_an_ended_one_replaced(namespace, cluster_command):
    cluster_command(DEMO)
    first = uid(namespace)
    namespace.set_conditions("demo", "Running", {"type": "Failed", "status": "False"})
    assert "trainer cancel demo" in cluster_command(DEMO, status=2).err
    assert uid(namespace) == first
    namespace.set_conditions("demo", "Failed", {"type": "Running", "status": "False"})
    assert "Replacing the ended job demo" in cluster_command(DEMO).err
    assert uid(namespace) != first


def test_the_new_job_waits_until_the_old_workers_have_gone(namespace, cluster_command, monkeypatch):
    cluster_command(DEMO)
    namespace.exit(namespace.start("demo"), 2)  # Kubernetes has yet to give up on it.
    jobs_meanwhile = []

    def collect_garbage(_):
        jobs_meanwhile.append(list(namespace.jobs()))
        namespace.delete_pods()

    monkeypatch.setattr(lifecycle, "sleep", collect_garbage)
    cluster_command(DEMO)
    assert jobs_meanwhile == [[]]
    assert list(namespace.jobs()) == ["demo"]


def test_two_jobs_cannot_write_one_run(namespace, cluster_command):
    cluster_command(f"{DEMO} --name a -- --output s3://b/run")
    refusal = cluster_command(f"{DEMO} --name b -- --output s3://b/run/", status=2)
    assert "s3://b/run is in use: a job named a" in refusal.err
    cluster_command(f"{DEMO} --name b -- --output s3://b/run2")


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("--namespace nowhere", 2, "kubectl create namespace nowhere"),
        ("--context nobody", 2, "only: admin, user"),
        ("--context expired", 1, "log in to it again"),
        ("--context stranger", 1, "you may not create mpijobs"),
        ("--env-from-secret aws", 2, "no secret aws"),
        ("--image-pull-secret registry", 2, "no secret registry"),
        ("--service-account role", 2, "no service account role"),
        ("--priority-class urgent", 2, "no PriorityClass with name urgent"),
        ("--volume-claim other", 2, "no persistent volume claim other"),
        ("--volume-claim disk --workers 2", 2, "ReadWriteMany"),
    ],
)
def test_refusals_create_nothing(namespace, cluster_command, flags, status, message):
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    namespace.add("persistentvolumeclaims", "disk", spec=claim)
    assert message in cluster_command(f"{DEMO} {flags}", status=status).err
    assert namespace.jobs() == namespace.pods() == {}


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"hostNetwrk": True}, "unknown field"),
        ({"hostNetwork": True}, "violates PodSecurity"),
        ({"dnsPolicy": "Sometimes"}, "spec.dnsPolicy"),
        (
            {"tolerations": [7], "volumes": [{"name": "a", "persistentVolumeClaim": 1}]},
            "type object",
        ),
    ],
)
def test_the_server_checks_a_patch(namespace, cluster_command, tmp_path, spec, message):
    patch = {"spec": {"mpiReplicaSpecs": {"Worker": {"template": {"spec": spec}}}}}
    (tmp_path / "patch.json").write_text(json.dumps(patch))
    assert message in cluster_command(f"{DEMO} --patch {tmp_path}/patch.json", status=2).err
    assert namespace.jobs() == {}


@pytest.mark.parametrize(
    ("flags", "warning"),
    [
        ("--gpus-per-worker 2", None),
        ("--gpus-per-worker 1 --workers 3 -- --gradient-rank 16", None),
        ("--gpus-per-worker 1 --workers 4", "fit only 3 of 4 workers"),
        ("--gpus-per-worker 4", "1 node with the taint team"),
        ("--gpus-per-worker 4 --toleration team", None),
        ("--gpus-per-worker 1 --gpu-type h100", "4 nodes with other labels"),
        ("--cpu-only --resource rdma/hca=1", "too little rdma/hca"),
        ("--cpu-only --memory 61Gi", "too little memory"),
        ("--cpu-only --cores-per-worker 16", "too few cores"),
    ],
)
def test_a_job_that_fits_no_node_is_submitted_with_a_warning(
    namespace, cluster_command, flags, warning
):
    said = cluster_command(f"submit --discard-results {flags}").err
    assert warning in said if warning else "warning" not in said
    assert "demo" in namespace.jobs()


def test_a_full_quota_is_a_warning(namespace, cluster_command):
    hard = {"requests.nvidia.com/gpu": "1"}
    namespace.add("resourcequotas", "gpus", spec={"hard": hard})
    quota = f"/api/v1/namespaces/{namespace.name}/resourcequotas/gpus/status"
    namespace.plane.request("PATCH", quota, {"status": {"hard": hard, "used": hard}})
    assert "exceeded quota" in cluster_command(DEMO).err


@pytest.mark.parametrize("command", ["status", "logs", "cancel"])
def test_an_unknown_job(namespace, cluster_command, command):
    cluster_command(DEMO)
    assert "Did you mean demo?" in cluster_command(f"{command} dmeo", status=2).err
    assert "demo" in namespace.jobs()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "no such file"),
        ("", "no cluster is set up"),
        ("users: [hunter2: {\n", "not valid YAML"),
        ("just words", "no cluster is set up"),
        ("clusters: []\nusers: []\ncontexts: []\ncurrent-context: ''", "no cluster is set up"),
        (
            "{current-context: c, contexts: [{name: c, context: {cluster: k}}], users: [],"
            " clusters: [{name: k, cluster: {server: 'https://127.0.0.1:PORT'}}]}",
            "cannot reach the cluster at https://127.0.0.1",
        ),
    ],
)
def test_no_cluster(cluster_command, tmp_path, monkeypatch, text, message):
    if text is not None:
        (tmp_path / "config").write_text(text.replace("PORT", str(support.free_port())))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    said = cluster_command(DEMO, status=1).err
    assert message in said
    assert "hunter2" not in said


def test_without_the_operator_it_says_how_to_install_it(namespace, cluster_command):
    plane = namespace.plane
    plane.kubectl("delete", "crd", "mpijobs.kubeflow.org")
    try:
        eventually(lambda: not plane.answers(MPIJOBS.format("default")), "the resource to go")
        for command in (DEMO, "status"):
            assert "kubectl apply --server-side -f https:" in cluster_command(command, status=1).err

        plane.request("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", V1_CRD)
        eventually(lambda: plane.answers("/apis/kubeflow.org/v1"), "Training Operator's resource")
        said = cluster_command(DEMO, status=1).err
        assert "Training Operator v1" in said
        assert "kubectl apply" not in said
    finally:
        plane.kubectl("delete", "crd", "mpijobs.kubeflow.org", "--ignore-not-found")
        plane.install_crd()
