"""A real Kubernetes API server that knows MPIJobs, with a few declared nodes."""

import itertools
import json
import shlex
from typing import NamedTuple

import pytest
import yaml

from tests.cluster.control_plane import ControlPlane
from tests.cluster.network import Network, require_namespaces
from tests.cluster.stand_ins import Kubelet, Namespace
from trainer.cli.main import main

_GPU_TAINT = {"key": "nvidia.com/gpu", "value": "present", "effect": "NoSchedule"}
_SPOT_TAINT = {"key": "cloud.google.com/gke-spot", "value": "true", "effect": "NoSchedule"}
_TEAM_TAINT = {"key": "team", "value": "vision", "effect": "NoSchedule"}
_ZONE, _EKS_AUTO = "topology.kubernetes.io/zone", "eks.amazonaws.com/instance-gpu-name"
NODES = {  # GPUs, labels, taints
    "no-gpu": (0, {}, []),
    "two-l4": (
        2,
        {"cloud.google.com/gke-accelerator": "nvidia-l4", "pool": "l4", _ZONE: "a"},
        [_GPU_TAINT],
    ),
    "one-t4": (
        1,
        {"nvidia.com/gpu.product": "Tesla-T4", _EKS_AUTO: "t4", _ZONE: "b"},
        [_GPU_TAINT],
    ),
    "spot": (1, {"cloud.google.com/gke-spot": "true"}, [_GPU_TAINT, _SPOT_TAINT]),
    "reserved": (4, {"pool": "vision"}, [_TEAM_TAINT]),
}
_numbers = itertools.count(1)


class Outcome(NamedTuple):
    out: str
    err: str


@pytest.fixture(scope="session")
def control_plane(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("kubernetes")) as plane:
        plane.start()
        plane.install_crd()
        for name, (gpus, labels, taints) in NODES.items():
            has = {"cpu": "15800m", "memory": "62914560Ki", "pods": "110", "nvidia.com/gpu": gpus}
            node = {"metadata": {"name": name, "labels": labels}, "spec": {"taints": taints}}
            plane.request("POST", "/api/v1/nodes", node | {"status": {"capacity": has}})
        plane.kubelet = plane.enter_context(Kubelet(plane))
        plane.callback(plane.kubelet.shutdown)
        yield plane


@pytest.fixture
def namespace(control_plane, tmp_path, monkeypatch):
    """A new namespace, which this process and its children use unless told otherwise."""
    made = Namespace(control_plane, control_plane.kubelet, f"test-{next(_numbers)}").create()
    (tmp_path / "kubeconfig").write_text(json.dumps(control_plane.settings(made.name)))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
    yield made
    made.delete_pods()


@pytest.fixture
def network():
    require_namespaces()
    with Network() as made:
        yield made


@pytest.fixture
def cluster_command(capsys):
    """Run a command line in this process, which spares each test the client's slow import."""

    def run(line, status=0):
        with pytest.raises(SystemExit) as stop:
            main(shlex.split(line))
        outcome = Outcome(*capsys.readouterr())
        assert stop.value.code == status, outcome.err
        return outcome

    return run


@pytest.fixture
def render_job(cluster_command):
    return lambda flags: next(yaml.safe_load_all(cluster_command(f"submit --dry-run {flags}").out))
