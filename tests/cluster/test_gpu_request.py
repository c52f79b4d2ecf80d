"""A job asks for GPUs explicitly, and all else follows from that one request."""

import re

import pytest

from tests.cluster.support import container, rank_arguments, value_after, variables


@pytest.mark.parametrize(
    ("flags", "problem"),
    [
        ("", "no default"),
        ("--cpu-only --gpus-per-worker 1", "contradict"),
        ("--gpus-per-worker 0", "whole number"),
        ("--gpus-per-worker 0.5", "whole number"),
        ("--gpus-per-worker=-1", "whole number"),
        ("--gpus-per-worker -1", "whole number"),
        ("--gpus-per-worker all", "whole number"),
        ("--gpus-per-worker", "whole number"),
        ("--gpus-per-worker 1 --gpus-per-worker 2", "more than once"),
        ("-cpu 1 -gpu 1", "no -cpu or -gpu flag"),
        ("--gpus 1", "no --gpus flag"),
        ("--gpus-per-worker 1 --cpu", "no --cpu flag"),
        ("--num_gpus=1", "no --num_gpus flag"),
        ("--cpu-only -- -gpu 1", "no -gpu flag"),
        ("-- --gpus-per-worker 1", "goes before"),
        ("--device gpu", "no --device flag"),
        ("--cpu-only -- --device gpu", "contradicts"),
        ("--gpus-per-worker 1 -- --device=cpu", "contradicts"),
        ("--gpus-per-worker 1 -- --device cpu --device gpu", "contradicts"),
    ],
)
def test_an_unclear_request_is_refused_with_commands_that_work(cluster_command, flags, problem):
    refusal = cluster_command(f"submit --dry-run --workers 3 {flags}", status=2)
    assert problem in refusal.err
    assert refusal.out == ""
    on_gpus, on_cpus = re.findall(r"^  trainer (.*)", refusal.err, re.MULTILINE)
    assert "nvidia.com/gpu: 1" in cluster_command(on_gpus).out
    assert "nvidia.com/gpu" not in cluster_command(on_cpus).out
    assert "--workers 3" in on_gpus


def test_the_suggestion_keeps_the_count_and_the_trainers_flags(cluster_command):
    refusal = cluster_command("submit -cpu 1 -gpu 4 -- --max-steps 5", status=2)
    assert "trainer submit --gpus-per-worker 4 -- --max-steps 5\n" in refusal.err


def test_a_job_file_may_not_contradict_the_request(cluster_command, tmp_path):
    (tmp_path / "job.yaml").write_text("device: gpu\n")
    refusal = cluster_command(f"submit --cpu-only -- --config {tmp_path}/job.yaml", status=2)
    assert "job.yaml contradicts" in refusal.err


@pytest.mark.parametrize("device", ["", "--device auto", "--device=gpu"])
def test_the_limit_the_slots_and_the_ranks_agree(render_job, device):
    job = render_job(f"--gpus-per-worker 4 --workers 3 -- {device}")
    assert container(job, "Worker")["resources"]["limits"]["nvidia.com/gpu"] == 4
    assert job["spec"]["slotsPerWorker"] == 4
    assert job["spec"]["mpiReplicaSpecs"]["Worker"]["replicas"] == 3
    assert value_after("-np", job) == "12"
    assert rank_arguments(job) == ["train", "--device", "gpu"]
    assert "nvidia" not in str(job["spec"]["mpiReplicaSpecs"]["Launcher"])
    assert variables(job, "Worker") == {}


def test_a_cpu_job_hides_the_gpus(render_job):
    job = render_job("--cpu-only --workers 2 --ranks-per-worker 3")
    assert "nvidia.com/gpu" not in str(job)
    assert variables(job, "Worker") == {
        "NVIDIA_VISIBLE_DEVICES": "void",
        "CUDA_VISIBLE_DEVICES": "",
    }
    assert (value_after("-np", job), value_after("--device", job)) == ("6", "cpu")
