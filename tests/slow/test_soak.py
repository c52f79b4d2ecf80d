"""`make soak`: 500 SIGKILLs over six runs, each of which must end as the unbroken run did.

The runs are real BERT-Tiny on the demo's rows, and save so often that many kills hit a save. Each
kill is aimed by rank 0's status file, which afterwards also tells where it fell.
"""

import functools
import json
import random
import time
from collections import Counter
from typing import NamedTuple

import numpy as np
import pytest

from tests import runs
from tests.runs import Launched
from tests.slow.forked import Forked
from trainer import storage
from trainer.training import heartbeat

STEPS, EVAL_EVERY = 500, 25
FLAGS = ("--max-steps", STEPS, "--checkpoint-every", 4, "--eval-every", EVAL_EVERY)
FLAGS += ("--log-every", 1, "--batch-size", 8, "--learning-rate", 5e-5)
LOW_RANK = ("--gradient-rank", 4)
LAST = f"checkpoints/step-{STEPS:08}"
# The final save is hit as it begins, and as each of these files appears.
FINAL_FILES = (None, f"{LAST}/state-00.safetensors", f"{LAST}/manifest.json", "report.html")
pytestmark = pytest.mark.timeout(7200)


class Aim(NamedTuple):
    step: int
    phase: str
    delay: float = 0.0
    file: str | None = None
    at_launcher: bool = False

    def is_reached(self, status, output):
        if self.phase == heartbeat.STARTING:
            return bool(status)
        if status.get("phase") == heartbeat.FINISHING:
            return not self.file or storage.exists(f"{output}/{self.file}")
        step = status.get("step", 0)
        return step > self.step or (step == self.step and status["phase"] == self.phase)


def plan(kills, chance):
    """Aims in the order of their steps: one in each stretch of the run, and some at each phase."""
    aims = [Aim(STEPS, heartbeat.FINISHING, file=name) for name in FINAL_FILES]
    for step in chance.sample(range(EVAL_EVERY, STEPS, EVAL_EVERY), 10):
        aims.append(Aim(step, heartbeat.EVALUATING, chance.uniform(0, 0.03)))
    for step in chance.sample(range(STEPS), 7):
        aims.append(Aim(step, heartbeat.STARTING, chance.uniform(0, 2)))
    stretches = np.array_split(range(1, STEPS - 8), kills - len(aims))
    for number, stretch in enumerate(stretches):
        step, delay = int(chance.choice(stretch)), chance.uniform(0, 0.1)
        aims.append(Aim(step, heartbeat.TRAINING, delay, at_launcher=number % 12 == 6))
    return sorted(aims, key=lambda aim: aim.step)


def run_to_the_end(log, output, ranks, flags):
    with Forked(log, *FLAGS, *flags, "--output", output, ranks=ranks) as job:
        assert job.wait(3600) == [0] * ranks, job.said


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    @functools.cache
    def run(ranks, flags):
        folder = tmp_path_factory.mktemp("unbroken")
        run_to_the_end(folder / "log", folder / "run", ranks, flags)
        return folder / "run"

    return run


@pytest.fixture
def status_file(tmp_path, monkeypatch):
    monkeypatch.setenv(heartbeat.VARIABLE, str(tmp_path / "status.json"))
    return tmp_path / "status.json"


def read(status_file):
    return json.loads(status_file.read_text()) if status_file.exists() else {}


def kill_once(aim, output, ranks, flags, status_file, chance):
    """Start the job, kill it where `aim` says, and return what it printed."""
    status_file.unlink(missing_ok=True)
    log, arguments = status_file.with_name("log"), (*FLAGS, *flags, "--output", output)
    if aim.at_launcher:
        with Launched(log, *arguments, ranks=ranks, controller="gloo") as job:
            job.until(lambda: aim.is_reached(read(status_file), output), seconds=1200)
            job.family()  # Learn of the ranks before they become orphans.
            job.process.kill()
            time.sleep(aim.delay)
        return job.said
    with Forked(log, *arguments, ranks=ranks) as job:
        while not aim.is_reached(read(status_file), output):
            assert job.is_running(), job.said
            time.sleep(0.005)
        time.sleep(aim.delay)
        victim = chance.choice(job.ranks)
        victim.kill()
        victim.join()
        assert victim.exitcode == -9, job.said
        time.sleep(chance.uniform(0, 0.2))  # A launcher takes a moment to end the others.
    return job.said


def has_unfinished_save(output):
    names = storage.list_files(f"{output}/checkpoints")
    complete = {name.split("/")[0] for name in names if name.endswith("/manifest.json")}
    return bool({name.split("/")[0] for name in names} - complete)


def soak(output, status_file, seed, kills, rank_counts, flags):
    chance, seen, steps = random.Random(seed), Counter(), []
    ranks, began = None, time.monotonic()
    for aim in plan(kills, chance):
        ranks = chance.choice([n for n in rank_counts if n != ranks] or rank_counts)
        said = kill_once(aim, output, ranks, flags, status_file, chance)
        assert "is passed over: " not in said, "a kill never leaves a damaged checkpoint"
        assert "Traceback" not in said, said
        status = read(status_file)
        seen[status["phase"]] += 1
        seen["of horovodrun"] += aim.at_launcher
        seen["with a save unfinished"] += has_unfinished_save(output)
        steps += [status["step"]] if "step" in status else []
    run_to_the_end(status_file.with_name("log"), output, ranks, flags)
    by_fifth = np.histogram(steps, bins=5, range=(0, STEPS))[0].tolist()
    print(f"\n{kills} kills in {time.monotonic() - began:.0f} s: {dict(seen)}")
    print(f"kills after a step, in each fifth of the run: {by_fifth}")
    assert min(by_fifth) >= 5
    assert min(seen[heartbeat.EVALUATING], seen[heartbeat.FINISHING], seen[heartbeat.STARTING]) > 0
    run = storage.fetch(output)
    assert [line["step"] for line in runs.steps(run)] == list(range(1, STEPS + 1))
    return run


@pytest.mark.parametrize(
    ("store", "ranks", "kills", "flags"),
    [
        ("disk", 2, 120, ()),
        ("s3", 2, 90, ()),
        ("disk", 2, 50, ("--xla",)),
        ("s3", 1, 120, LOW_RANK),
    ],
)
def test_the_same_ranks_end_with_the_same_bits(
    unbroken, status_file, tmp_path, request, store, ranks, kills, flags
):
    folder = request.getfixturevalue("bucket") if store == "s3" else tmp_path
    run = soak(f"{folder}/run", status_file, store, kills, [ranks], flags)
    expected = unbroken(ranks, flags)
    assert runs.summary(run)["weights_sha256"] == runs.summary(expected)["weights_sha256"]
    assert runs.losses(run) == runs.losses(expected)
    np.testing.assert_equal(runs.weights(run), runs.weights(expected))


@pytest.mark.parametrize("flags", [(), LOW_RANK])
def test_changing_ranks_end_with_the_same_losses(unbroken, status_file, bucket, flags):
    run = soak(f"{bucket}/run", status_file, "ranks", 60, [1, 2, 3], flags)
    gaps = np.abs(np.subtract(runs.losses(run), runs.losses(unbroken(1 if flags else 2, flags))))
    print(f"largest difference in a loss: {gaps.max():.1e}; in 40 steps: {gaps[:40].max():.1e}")
    assert gaps[:40].max() < 1e-4
    # Which directions the factors take next is sensitive to rounding, so those runs slowly part.
    assert gaps.max() < (1e-2 if flags else 1e-4)
