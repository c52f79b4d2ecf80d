"""Elastic jobs: the launcher among real sshd and Open MPI, and the commands on a real API server.

tests/slow/test_elastic_rehearsal.py does the same with real training.
"""

import json
import re
import time

import pytest

from tests.cluster.support import container
from trainer.cluster.pod import record

RUN = "-- --train s3://b/train.jsonl --output s3://b/run"
ELASTIC = f"submit --cpu-only --workers 3 --min-workers 2 {RUN}"
EVICTED = {"type": "Failed", "reason": "MPIJobEvicted", "message": "1/3 workers are evicted"}
# Reports like a run that has far to go, saves when asked to, and ends when told by a file.
STAND_IN = """
import os, signal, socket, sys, time
from trainer.training import heartbeat
size, asked = int(os.environ["OMPI_COMM_WORLD_SIZE"]), []
signal.signal(signal.SIGTERM, lambda *_: asked.append(True))
heartbeat.start(size)
heartbeat.stepped(size, 100, 0.5, 3600)
os.write(2, f"one of {size} on {socket.gethostname()}\\n".encode())
while not asked:
    if os.path.exists(end := os.path.expanduser("~/.ssh/end")):
        sys.exit(int(open(end).read()))
    time.sleep(0.05)
os.write(2, b"saved\\n")
time.sleep(3)
sys.exit(1)
"""


def end(job, status):
    (job.keys / "next").write_text(str(status))
    (job.keys / "next").rename(job.keys / "end")


def sizes(launcher):
    return [int(size) for size in re.findall(r"Starting the ranks on (\d+)", launcher.log)]


def test_the_ranks_follow_the_workers(script_job):
    job = script_job(STAND_IN, f"--cpu-only --workers 3 --min-workers 2 {RUN}")
    workers, launcher = {0: job.worker(0)}, job.launcher()
    launcher.await_line("Waiting for run-worker-1, run-worker-2")
    assert sizes(launcher) == []
    workers |= {index: job.worker(index) for index in (1, 2)}
    launcher.await_line("one of 3", count=3)

    workers[0].delete()  # Rank 0's, with notice.
    launcher.await_line("one of 2", count=2)
    assert launcher.log.count("saved") == 3

    job.scale(4)
    workers[3] = job.worker(3)
    time.sleep(1)
    workers[0] = job.worker(0)
    launcher.await_line("one of 4", count=4)
    assert "Taking in run-worker-0, run-worker-3" in launcher.log
    assert launcher.log.count("saved") == 5

    workers[0].vanish()
    launcher.await_line("one of 3", count=6)
    assert "Lost run-worker-0 without notice" in launcher.log
    end(job, 0)
    assert launcher.wait() == 0, launcher.log
    assert sizes(launcher) == [3, 2, 4, 3]
    last = record.newest(launcher.log.splitlines())
    assert last.items() >= {"workers": 3, "ranks": 3, "step": 3, "steps": 100}.items()


def test_a_failure_of_the_job_itself_is_not_taken_for_a_lost_worker(script_job):
    job = script_job(STAND_IN, f"--cpu-only --min-workers 1 {RUN}")
    job.worker(0)
    end(job, 1)
    launcher = job.launcher()
    assert (launcher.wait(), sizes(launcher)) == (1, [1])


def test_the_launcher_does_not_wait_for_all_workers(render_job):
    job = render_job(ELASTIC.removeprefix("submit"))
    assert job["spec"]["launcherCreationPolicy"] == "AtStartup"
    assert job["spec"]["runPolicy"]["schedulingPolicy"] == {"minAvailable": 3}  # With the launcher.
    assert container(job, "Launcher")["command"][-2:] == ["elastic", "2"]


def status_record(**facts):
    facts = {"step": 120, "steps": 500, "loss": 0.25, "seconds_left": 310} | facts
    return f"trainer-status: {json.dumps({'format_version': 1} | facts)}"


def test_status_takes_the_size_and_step_from_records_that_logs_hides(namespace, cluster_command):
    cluster_command(ELASTIC)
    launcher = namespace.start("run")
    namespace.set_pod("run-worker-2", "Pending", waiting={"reason": "ContainerCreating"})
    line = "step 7/9  loss 0.4321  35.2 examples/s  1,700 tokens/s  1s left"
    newer = status_record(format_version=2, workers=9)
    namespace.log(launcher, status_record(workers=3), f"cut{status_record(workers=2)}", line, newer)

    page = cluster_command("status run").out
    assert "state    Running\nstep     120/500, loss 0.25, 5m10s left\n" in page
    assert "elastic  training on 2, needs at least 2" in page
    assert cluster_command("status").out.split()[7:12] == ["run", "Running", "2/3", "0", "120/500"]
    facts = json.loads(cluster_command("status run --json").out)
    assert (facts["workers"], facts["workers_training"], facts["min_workers"]) == (3, 2, 2)
    assert cluster_command("logs run").out == f"cut\n{line}\n"


def test_an_eviction_ends_an_elastic_job_only_below_its_minimum(namespace, cluster_command):
    cluster_command(ELASTIC)
    namespace.start("run")
    namespace.set_pod("run-worker-0", "Failed", {"reason": "Evicted"})
    namespace.set_conditions("run", "Created", EVICTED)
    page = cluster_command("status run").out
    assert "state    Running" in page
    assert f"kubectl delete pod run-worker-0 --namespace {namespace.name}" in page
    namespace.set_pod("run-worker-1", "Failed", {"reason": "Evicted"})
    assert "state    Evicted" in cluster_command("status run").out


def test_scale_changes_the_number_of_workers_and_nothing_else(namespace, cluster_command):
    cluster_command(ELASTIC)
    spec = namespace.jobs()["run"]["spec"]
    said = cluster_command("scale run --workers 9").err
    assert "now asks for 9 workers, where it asked for 3" in said
    assert "The job will train on 6 unless" in said
    spec["mpiReplicaSpecs"]["Worker"]["replicas"] = 9
    assert namespace.jobs()["run"]["spec"] == spec


@pytest.mark.parametrize(
    ("flags", "workers", "message"),
    [
        ("--workers 3", 4, "has a fixed size"),
        ("--workers 3 --min-workers 2", 1, "only on 2 workers or more"),
        ("--min-workers 1 --volume-claim disk", 2, "ReadWriteMany"),
        (f"--min-workers 1 --name {'a' * 54}", 11, "at most 53"),
    ],
)
def test_what_scale_refuses(namespace, cluster_command, flags, workers, message):
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    namespace.add("persistentvolumeclaims", "disk", spec=claim)
    cluster_command(f"submit --cpu-only {flags} {RUN}")
    ((name, job),) = namespace.jobs().items()
    assert message in cluster_command(f"scale {name} --workers {workers}", status=2).err
    assert namespace.jobs()[name] == job
    namespace.set_conditions(name, "Succeeded")
    assert "has ended" in cluster_command(f"scale {name} --workers 3", status=2).err
