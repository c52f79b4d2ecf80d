"""`status`, `logs` and `submit --wait` against a real API server, with the test as the operator."""

import json
from unittest.mock import Mock

import pytest

from trainer.cluster import api, diagnosis, follow, lifecycle

DEMO = "submit --gpus-per-worker 1 --discard-results"
STEP = "step {}/500  loss 0.4321  35.2 examples/s  1,700 tokens/s  5m10s left"
EVICTED = {"type": "Failed", "reason": "MPIJobEvicted", "message": "1/1 workers are evicted"}


@pytest.fixture
def between_polls(monkeypatch):
    """Run a generator up to its next `yield` each time the command would sleep."""

    def install(script):
        steps = script()
        for module in (follow, lifecycle):
            monkeypatch.setattr(module, "sleep", lambda _: next(steps))

    return install


def test_status_shows_the_step_and_the_time_left(namespace, cluster_command):
    assert "No jobs" in cluster_command("status").out
    cluster_command(f"{DEMO} --workers 2 --name a -- --output s3://b/run")
    cluster_command(f"{DEMO} --name b --queue team")
    launcher = namespace.start("a")
    namespace.log(launcher, STEP.format(110), f"[1,0]<stderr>:{STEP.format(120)}", "Saved.")

    page = cluster_command("status a").out
    assert "state    Running\nstep     120/500, loss 0.4321, 5m10s left\n" in page
    assert "a-worker-1  Running" in page
    assert [line.split()[:6] for line in cluster_command("status").out.splitlines()[1:]] == [
        ["a", "Running", "2", "2", "120/500", "5m10s"],
        ["b", "Queued", "1", "1", "-", "-"],
    ]
    namespace.exit(launcher, 0)
    ended = json.loads(cluster_command("status a --json").out)
    assert (ended["state"], ended["step"], ended["time_left"]) == ("Succeeded", 120, None)
    assert ended["output"] == "s3://b/run"


def test_logs_prints_every_try_in_order(namespace, cluster_command):
    cluster_command(DEMO)
    assert "has no log" in cluster_command("logs demo").err
    first = namespace.start("demo")
    namespace.log(first, "one", "", "  婚后")
    namespace.exit(first, 1)
    namespace.log(namespace.start_launcher("demo", "b"), "again", "again")
    assert cluster_command("logs demo").out == "one\n\n  婚后\n--- try 2 ---\nagain\nagain\n"
    assert cluster_command("logs demo --tail 1").out == "again\n"
    assert "Running (try 2 of 4)" in cluster_command("status demo").out


def test_wait_streams_each_line_once_through_a_retry(namespace, cluster_command, between_polls):
    @between_polls
    def _():
        launcher = namespace.start("demo")
        yield namespace.log(launcher, "one", "same")
        yield namespace.log(launcher, "same")
        namespace.log(launcher, "last words")
        yield namespace.exit(launcher, 1)
        launcher = namespace.start_launcher("demo", "b")
        yield namespace.log(launcher, "resumed")
        namespace.log(launcher, "done")
        namespace.exit(launcher, 0)
        yield namespace.set_conditions("demo", "Created", "Succeeded")

    done = cluster_command(f"{DEMO} --wait")
    assert done.out == "one\nsame\nsame\nlast words\n--- try 2 ---\nresumed\ndone\n"
    assert done.err.endswith("Job demo succeeded.\n")


@pytest.mark.parametrize(
    ("code", "reason", "status", "message"),
    [
        (2, None, 2, "the settings or the data are wrong"),
        (1, "BackoffLimitExceeded/", 1, "failed in each of 4 tries"),
        (1, "DeadlineExceeded", 1, "past its --deadline"),
    ],
)
def test_wait_exits_as_the_job_did(
    namespace, cluster_command, between_polls, code, reason, status, message
):
    @between_polls
    def _():
        launcher = namespace.start("demo")
        namespace.log(launcher, "error: why")
        if reason:
            namespace.set_conditions("demo", {"type": "Failed", "reason": reason}, "Created")
        yield namespace.exit(launcher, code)

    done = cluster_command(f"{DEMO} --wait", status=status)
    assert done.out == "error: why\n"
    assert message in done.err


def test_wait_resubmits_after_evictions_but_not_for_ever(namespace, cluster_command, between_polls):
    uids = []

    @between_polls
    def _():
        uids.append(namespace.jobs()["demo"]["metadata"]["uid"])
        yield namespace.set_conditions("demo", "Created", EVICTED)
        uids.append(namespace.jobs()["demo"]["metadata"]["uid"])
        namespace.start("demo")
        yield namespace.set_pod("demo-worker-0", "Failed", {"message": "The node shut down."})
        yield namespace.delete_pods()
        uids.append(namespace.jobs()["demo"]["metadata"]["uid"])
        yield namespace.set_conditions("demo", "Created", EVICTED)

    said = cluster_command(f"{DEMO} --wait --retries 2", status=1).err
    assert len(set(uids)) == 3
    assert said.count("Submitting it again") == 2
    assert "The node shut down" in said


def test_a_deleted_worker_is_no_eviction(namespace, cluster_command):
    """It passes through Failed on its way out, and then the operator replaces it."""
    cluster_command(DEMO)
    namespace.start("demo")
    path = f"/api/v1/namespaces/{namespace.name}/pods/demo-worker-0"
    namespace.plane.request("DELETE", path)
    namespace.exit("demo-worker-0", 137)
    assert "state    Pending" in cluster_command("status demo").out


def test_wait_ends_when_the_operator_rejects_the_job(namespace, cluster_command, between_polls):
    @between_polls
    def _():
        yield namespace.warn("demo", "ValidationError", "Found validation errors: spec.x")

    assert "rejected the job: Found valid" in cluster_command(f"{DEMO} --wait", status=2).err
    assert "Rejected" in cluster_command("status").out
    assert "Replacing" in cluster_command(DEMO).err


def test_wait_ends_only_when_the_image_cannot_come(namespace, cluster_command, between_polls):
    @between_polls
    def _():
        worker = namespace.add_pod("demo", "Worker", 0)
        for message in ("i/o timeout", "i/o timeout", "trainer:1: not found"):
            waiting = {"reason": "ErrImagePull", "message": message}
            yield namespace.set_pod(worker, "Pending", waiting=waiting)

    said = cluster_command(f"{DEMO} --wait --image trainer:1", status=1).err
    assert said.count("warning: a worker cannot pull the image trainer:1: i/o timeout") == 1
    assert "error: a worker cannot pull the image trainer:1: trainer:1: not found" in said
    assert "--image-pull-secret" in said


def test_status_explains_what_holds_a_job_up(namespace, cluster_command, monkeypatch):
    def problems():
        return " ".join(json.loads(cluster_command("status demo --json").out)["problems"])

    cluster_command(DEMO)
    monkeypatch.setattr(diagnosis, "_OPERATOR_SECONDS", -1)
    assert "operator has not taken up the job" in problems()
    namespace.set_conditions("demo", "Created")
    assert problems() == ""
    namespace.warn("demo", "MPIJobFailed", "worker pod created failed: exceeded quota")
    assert "exceeded quota" in problems()
    namespace.warn("demo", "Refused", "GKE Warden rejected the request")
    assert "submit with --gke-autopilot" in problems()
    worker = namespace.add_pod("demo", "Worker", 0)
    assert "exceeded quota" not in problems()
    namespace.warn(worker, "FailedMount", "Unable to attach or mount volumes")
    assert "demo-worker-0: Unable to attach" in problems()
    waiting = {"reason": "CreateContainerConfigError", "message": 'secret "aws" not found'}
    namespace.set_pod(worker, "Pending", waiting=waiting)
    assert 'cannot start: secret "aws" not found' in problems()
    killed = {"terminated": {"reason": "OOMKilled", "exitCode": 137}}
    namespace.set_pod(worker, "Running", last=killed, running={})
    assert "Raise --memory" in problems()


def test_following_outlasts_an_outage_and_ends_with_the_job(
    namespace, cluster_command, between_polls, monkeypatch
):
    cluster_command(DEMO)
    launcher = namespace.start("demo")
    namespace.log(launcher, "old", "before")

    @between_polls
    def _():
        with monkeypatch.context() as outage:
            outage.setattr(api.client.ApiClient, "call_api", Mock(side_effect=ConnectionResetError))
            yield namespace.log(launcher, "during")
            yield
        yield
        yield namespace.plane.kubectl("delete", "mpijob", "demo", "-n", namespace.name)

    done = cluster_command("logs demo --follow --tail 1", status=1)
    assert done.out == "before\nduring\n"
    assert done.err.count("Trying again") == 1
    assert "was cancelled" in done.err


def test_ctrl_c_leaves_the_job_running(namespace, cluster_command, between_polls):
    @between_polls
    def _():
        yield
        raise KeyboardInterrupt

    assert "the job goes on" in cluster_command(f"{DEMO} --wait", status=1).err
    assert "demo" in namespace.jobs()
