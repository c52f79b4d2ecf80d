"""`submit -- sweep` against a real API server and real S3, with the test as the operator."""

import json

import pytest
import yaml

from tests import runs
from tests.cluster.support import rank_arguments, value_after
from trainer import storage
from trainer.sweep import jobs

EVICTED = {"type": "Failed", "reason": "MPIJobEvicted", "message": "1/1 workers are evicted"}


@pytest.fixture
def flags(small_flags):
    return " ".join(map(str, [*small_flags, "--max-steps 2 --vary layers=1,2"]))


@pytest.fixture
def between_polls(monkeypatch):
    """Run a generator up to its next `yield` each time the sweep would sleep."""

    def install(script):
        steps = script()
        monkeypatch.setattr(jobs, "sleep", lambda _: next(steps))

    return install


def test_jobs_take_turns_and_a_resumed_sweep_finds_them(
    namespace, bucket, flags, cluster_command, between_polls
):
    line = f"submit --cpu-only -- sweep {flags} --seeds 1 --parallel 1 --output {bucket}/s"

    def uids():
        return {name: job["metadata"]["uid"] for name, job in namespace.jobs().items()}

    def succeed(name):
        runs.here(*rank_arguments(namespace.jobs()[name]))
        namespace.set_conditions(name, "Succeeded")

    @between_polls
    def _():
        yield
        raise KeyboardInterrupt

    said = cluster_command(line, status=1).err
    ((first, uid),) = uids().items()
    assert f"trainer cancel {first}" in said

    @between_polls
    def _():
        assert uids() == {first: uid}
        yield namespace.set_conditions(first, EVICTED)
        assert uids()[first] != uid
        yield succeed(first)
        (second,) = uids().keys() - {first}
        yield namespace.exit(namespace.start(second), 2)

    printed, said = cluster_command(line, status=2)
    before = uids()
    (second,) = before.keys() - {first}
    assert "incomplete" in printed
    assert f"job {second} did not finish: the settings or the data are wrong" in said

    namespace.set_conditions(second, "Failed")  # As the operator does after its last try.
    namespace.delete_pods()

    @between_polls
    def _():
        assert uids()[first] == before[first]
        assert uids()[second] != before[second]
        yield succeed(second)

    assert "It cannot be told from the next" in cluster_command(line).out
    for trial in json.loads(storage.read_bytes(f"{bucket}/s/sweep.json"))["trials"]:
        summary = json.loads(storage.read_bytes(f"{trial['runs'][0]}/summary.json"))
        assert trial["mean"] == summary["dev"]["score"]


def test_a_dry_run_prints_a_job_for_each_run(flags, cluster_command):
    line = f"submit --gpus-per-worker 1 --dry-run -- sweep {flags} --seeds 2 --output s3://b/s"
    printed = list(yaml.safe_load_all(cluster_command(line).out))
    assert [each["kind"] for each in printed] == ["MPIJob", "NetworkPolicy"] * 4
    made = printed[::2]
    assert len({job["metadata"]["name"] for job in made}) == 4
    assert [[value_after(flag, job) for flag in ("--layers", "--seed")] for job in made] == [
        [layers, seed] for seed in ("42", "43") for layers in ("1", "2")
    ]
    (train,) = {value_after("--train", job) for job in made}
    assert train.startswith("s3://b/s/inputs/")


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("--output local", "needs --output s3://"),
        ("--output s3://b/s --ranks 2", "--ranks is for a sweep on this machine"),
        ("--output s3://b/s --overwrite", "--overwrite would discard"),
    ],
)
def test_refusals(flags, cluster_command, more, message):
    assert message in cluster_command(f"submit --cpu-only -- sweep {flags} {more}", status=2).err
