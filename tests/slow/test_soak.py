"""`make soak`: SIGKILL a rank or the launcher 30 times, and end with the unbroken run's weights.

The run is real BERT-Tiny on the demo's rows, and saves so often that many kills hit a save.
"""

import random
import time
from collections import Counter

import numpy as np
import pytest

from tests import runs
from tests.runs import Launched
from tests.support import trainer
from trainer import storage

KILLS, STEPS = 30, 500
FLAGS = ("--max-steps", STEPS, "--checkpoint-every", 4, "--eval-every", 25, "--log-every", 1)
FLAGS += ("--batch-size", 8, "--learning-rate", 5e-5)
pytestmark = pytest.mark.timeout(3600)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    run = tmp_path_factory.mktemp("unbroken")
    trainer(*FLAGS, "--output", run, ranks=2, controller="gloo")
    return run


def unfinished_saves(output):
    """The steps that have files and no manifest."""
    names = storage.list_files(f"{output}/checkpoints")
    return {name.split("/")[0] for name in names} - {
        n.split("/")[0] for n in names if "manifest.json" in n
    }


def soak(output, log, seed, rank_counts):
    chance, seen, began = random.Random(seed), Counter(), time.monotonic()
    ranks = None
    for _ in range(KILLS):
        ranks = chance.choice([n for n in rank_counts if n != ranks] or rank_counts)
        with Launched(log, *FLAGS, "--output", output, ranks=ranks, controller="gloo") as job:
            # One kill in six comes during start-up, and the others while steps and saves run.
            early = chance.random() < 1 / 6
            job.until(lambda: ("Output:" if early else "examples/s") in job.said)  # noqa: B023
            victim = job.rank(chance.randrange(ranks)) if chance.random() < 2 / 3 else job.process
            time.sleep(chance.uniform(0, 0.8))
            victim.kill()
            assert job.process.wait(timeout=120) != 0, job.said
        seen["of the launcher" if victim is job.process else "of a rank"] += 1
        seen["in start-up"] += "examples/s" not in job.said
        seen["left a save unfinished"] += bool(unfinished_saves(output))
        assert "is passed over: " not in job.said, "a kill never leaves a damaged checkpoint"
    done = trainer(*FLAGS, "--output", output, ranks=ranks, controller="gloo")
    resumed = done.stderr.partition("Resuming from the checkpoint of ")[2].partition(".")[0]
    assert resumed, done.stderr
    print(f"\n{KILLS} kills in {time.monotonic() - began:.0f} s: {dict(seen)}; last from {resumed}")
    run = storage.fetch(str(output))
    assert [line["step"] for line in runs.steps(run)] == list(range(1, STEPS + 1))
    return run


@pytest.mark.parametrize("store", ["disk", "s3"])
def test_the_same_ranks_end_with_the_same_bits(unbroken, tmp_path, request, store):
    output = f"{request.getfixturevalue('bucket')}/run" if store == "s3" else tmp_path / "run"
    run = soak(output, tmp_path / "log", store, [2])
    assert runs.summary(run)["weights_sha256"] == runs.summary(unbroken)["weights_sha256"]
    assert runs.losses(run) == runs.losses(unbroken)
    np.testing.assert_equal(runs.weights(run), runs.weights(unbroken))


def test_changing_ranks_end_with_the_same_losses(unbroken, tmp_path, bucket):
    run = soak(f"{bucket}/run", tmp_path / "log", "ranks", [1, 2, 3])
    gap = np.abs(np.subtract(runs.losses(run), runs.losses(unbroken))).max()
    print(f"largest difference in a loss: {gap:.1e}")
    assert gap < 1e-4
