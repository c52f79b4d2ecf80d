"""`make rehearse-elastic`: BERT-Tiny trains while its workers come and go, through real sshd."""

import json
import os
import re

import numpy as np
import pytest

from tests import runs, support
from tests.cluster import pods
from tests.cluster.control_plane import eventually
from tests.cluster.support import container
from trainer import demo, storage
from trainer.cluster.pod import record
from trainer.models import hub

# One worker may take a thousand steps while the launcher waits for others to settle.
STEPS, CHECKPOINT_EVERY = 5000, 100
pytestmark = pytest.mark.timeout(3600)


@pytest.fixture
def flags():
    model = str(hub.folder(support.TINY, weights=True))
    return (
        f"--model {model} --train {demo.FILES['train']} --dev {demo.FILES['dev']} --batch-size 12 "
        f"--learning-rate 2e-5 --max-steps {STEPS} --checkpoint-every {CHECKPOINT_EVERY} "
        "--eval-every 500 --log-every 1"
    )


def test_three_workers_then_one_two_and_three(
    network, namespace, s3_server, bucket, cluster_command, flags, tmp_path
):
    keys = s3_server.environment() | {"AWS_ENDPOINT_URL": network.publish(s3_server.port)}
    namespace.add("secrets", "aws", stringData=keys)
    size = "--cpu-only --workers 3 --min-workers 1 --env-from-secret aws"
    cluster_command(f"submit {size} -- {flags} --output {bucket}/run --threads 1")
    job = pods.Job(network, tmp_path / "job", namespace.jobs()["run"], {"aws": keys})
    workers, launcher = {index: job.worker(index) for index in range(3)}, job.launcher()
    changes = []  # What happened, the furthest step before it, and the machine's load after it.

    def step():
        return max(worker.status.get("step", 0) for worker in workers.values())

    def train_on(count, what, before=0, steps=10):
        """Wait until that many workers have taken some steps."""
        launcher.await_line("Starting the ranks", count=len(changes) + 1)
        assert re.findall(r"Starting the ranks on (\d)", launcher.log)[-1] == str(count)
        first = eventually(step, "a step", seconds=600)
        changes.append((what, before, os.getloadavg()[0]))
        eventually(lambda: step() >= first + steps, "some steps", seconds=600)

    train_on(3, "start", steps=CHECKPOINT_EVERY)

    def step_with_its_checkpoint():
        last = (now := step()) // CHECKPOINT_EVERY * CHECKPOINT_EVERY
        return storage.exists(f"{bucket}/run/checkpoints/step-{last:08}/manifest.json") and now

    before = eventually(step_with_its_checkpoint, "the upload, which runs beside training")
    for index in (0, 1):  # Rank 0's worker is one of them.
        workers.pop(index).vanish()
    train_on(1, "two vanish", before)

    workers[0] = job.worker(0)
    train_on(2, "one returns")

    workers[1] = job.worker(1)
    train_on(3, "another returns")

    job.scale(1)  # The operator deletes the workers that are too many, which gives them notice.
    pods.delete_together(workers.pop(1), workers.pop(2))
    train_on(1, "scaled to 1, with notice")

    job.scale(3)
    workers |= {index: job.worker(index) for index in (1, 2)}
    train_on(3, "scaled to 3")

    workers.pop(0).delete()
    train_on(2, "rank 0's gets notice")

    workers.pop(1).delete()
    train_on(1, "another gets notice")
    assert launcher.wait(seconds=1800) == 0, launcher.log

    run = storage.fetch(f"{bucket}/run")
    restarts = runs.summary(run)["restarts"]
    print()
    for (what, _, load), restart in zip(changes[1:], restarts, strict=True):
        print(f"{what}: {json.dumps(restart)}, load average {load:.1f}")
    assert [restart["world_size"] for restart in restarts] == [1, 2, 3, 1, 3, 2, 1]
    assert 0 <= changes[1][1] - restarts[0]["step"] <= CHECKPOINT_EVERY
    print(f"steps lost without notice: {changes[1][1] - restarts[0]['step']}")
    saved = [int(step) for step in re.findall(r"interrupted after step (\d+)", launcher.log)]
    assert [restart["step"] for restart in restarts[1:]] == saved, "notice costs no step"
    assert record.newest(launcher.log.splitlines())["step"] == STEPS

    runs.here(*flags.split(), "--output", tmp_path / "unbroken", "--threads", 1)
    assert [line["step"] for line in runs.steps(run)] == list(range(1, STEPS + 1))
    gap = np.abs(np.subtract(runs.losses(run), runs.losses(tmp_path / "unbroken"))).max()
    print(f"largest difference in a loss: {gap:.1e}")
    assert gap < 1e-4


def test_workers_that_keep_crashing_end_the_job(network, render_job, tmp_path):
    """The job also starts without the worker that never comes."""
    manifest = render_job("--cpu-only --workers 2 --min-workers 1 -- --output s3://b/run")
    words = container(manifest, "Launcher")["args"]
    words[words.index("-m") :] = ["-c", "import os, time; os.write(2, b'up\\n'); time.sleep(300)"]
    job = pods.Job(network, tmp_path, manifest)
    worker, launcher = job.worker(0), job.launcher()
    for crashes in range(6):
        launcher.await_line("up\n", count=crashes + 1)
        worker.kill()
        worker.start()
    assert launcher.wait() == 1
    assert "workers were lost 6 times in a row" in launcher.log
