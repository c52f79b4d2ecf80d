"""The manifests in k8s/, and where the real scheduler puts the pods that they describe."""

import subprocess
import sys

import pytest

from tests import support
from tests.cluster.control_plane import eventually
from tests.cluster.stand_ins import Namespace

FOLDER = support.ROOT / "k8s"


def render(folder, *flags):
    subprocess.run([sys.executable, FOLDER / "render.py", "--output", folder, *flags], check=True)
    return contents(folder)


def contents(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*.yaml")}


def test_the_folder_is_what_submit_renders(tmp_path):
    assert contents(FOLDER) == render(tmp_path), "run `make manifests`"


def test_rendering_for_another_image(tmp_path):
    texts = render(tmp_path, "--image", "example.com:5000/me/bert", "--tag", "7")
    assert texts["20-demo-gpu.yaml"].count("image: example.com:5000/me/bert:7-gpu") == 2
    assert texts["examples/cpu.yaml"].count("image: example.com:5000/me/bert:7-cpu") == 2


def test_the_folder_applies_unedited_and_its_role_is_enough(namespace, cluster_command):
    plane = namespace.plane
    applied = Namespace(plane, plane.kubelet, "trainer")
    assert plane.kubectl("apply", "--validate=strict", "-f", FOLDER).stderr == ""
    assert list(applied.jobs()) == ["demo"]
    plane.kubectl("apply", "--validate=strict", "-f", FOLDER / "examples")
    assert sorted(applied.jobs()) == ["demo", "demo-cpu", "s3", "spot"]
    for name in applied.jobs():  # The namespace admits only pods that are `restricted`.
        applied.log(applied.start(name), "hello")

    binding = ("rolebinding", "me", "--role=trainer-user", "--user=user", "--namespace=trainer")
    plane.kubectl("create", *binding)
    as_user = "--context user --namespace trainer"
    assert cluster_command(f"status {as_user}").out.count("Running") == 4
    cluster_command(f"scale spot --workers 2 {as_user}")
    assert cluster_command(f"logs demo {as_user}").out == "hello\n"
    cluster_command(f"cancel demo {as_user}")
    applied.delete_pods()
    cluster_command(f"submit --cpu-only --service-account trainer {as_user}")
    assert applied.jobs()["demo"]["spec"]["slotsPerWorker"] == 1


@pytest.fixture(scope="module")
def scheduler(control_plane):
    with control_plane.scheduler():
        yield


@pytest.fixture
def place(scheduler, namespace, cluster_command):
    """Submit a job, and give the nodes that its pods of one role get: '' for none."""

    def verdicts(names):
        pods = [namespace.pods()[name] for name in names]
        if all(pod["status"].get("conditions") for pod in pods):
            return sorted(pod["spec"].get("nodeName", "") for pod in pods)
        return None

    def run(name, flags, count=1, role="Worker", **added):
        cluster_command(f"submit --name {name} --workers {count} {flags}")
        names = [namespace.add_pod(name, role, n, node=None, **added) for n in range(count)]
        return eventually(lambda: verdicts(names), "the scheduler")

    return run


def test_workers_bind_only_where_gpus_are_free(place, namespace, cluster_command):
    assert place("big", "--gpus-per-worker 2") == ["two-l4"]
    assert place("small", "--gpus-per-worker 1", count=2) == ["", "one-t4"]
    assert "Insufficient nvidia.com/gpu" in cluster_command("status small").out
    assert place("launcher", "--gpus-per-worker 1", role="Launcher") == ["no-gpu"]
    assert place("cpu", "--cpu-only", count=2) == ["no-gpu", "no-gpu"]


@pytest.mark.parametrize(
    ("flags", "nodes"),
    [
        ("--gpu-type Tesla-T4", ["", "one-t4"]),
        ("--gpu-type nvidia-l4", ["two-l4", "two-l4"]),
        ("--gpu-type t4", ["", "one-t4"]),
        ("--gpu-type nvidia-l4 --gke-autopilot", ["two-l4", "two-l4"]),
        ("--spot --gke-autopilot", ["", "spot"]),
        ("--node-selector pool=l4", ["two-l4", "two-l4"]),
        ("--spot", ["", "spot"]),
        ("--spot --gpu-type nvidia-l4", ["", ""]),
        ("--node-selector pool=vision", ["", ""]),
        ("--node-selector pool=vision --toleration team=vision:NoSchedule", ["reserved"] * 2),
    ],
)
def test_placement(place, flags, nodes):
    assert place("job", f"--gpus-per-worker 1 {flags}", count=2) == nodes


def test_a_queued_jobs_launcher_can_go_where_kueue_sends_it(place):
    flavor = {"role": "Launcher", "nodeSelector": {"pool": "l4"}}  # Kueue adds it to all pods.
    assert place("job", "--gpus-per-worker 1 --queue team", **flavor) == ["two-l4"]


def test_one_zone(place):
    """Three GPUs are free, in two zones."""
    nodes = place("job", "--gpus-per-worker 1 --one-zone", count=3)
    assert nodes in (["", "two-l4", "two-l4"], ["", "", "one-t4"])
