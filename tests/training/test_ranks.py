"""The same command gives the same model on any number of real Horovod ranks, broken or not."""

import contextlib
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import termios

import numpy as np
import pytest

from tests import runs, support
from tests.runs import Launched
from tests.support import TINY, trainer

STEPS = 40


@pytest.fixture(scope="module")
def flags(small_flags):
    """Real weights, with dropout on."""
    schedule = ("--max-steps", STEPS, "--eval-every", 10, "--learning-rate", 2e-4)
    return (*small_flags, "--model", TINY, *schedule)


@pytest.fixture(scope="module")
def alone(flags, tmp_path_factory):
    run = tmp_path_factory.mktemp("alone")
    runs.here(*flags, "--output", run)
    return run


@pytest.fixture(scope="module")
def three(flags, tmp_path_factory):
    run = tmp_path_factory.mktemp("three")
    trainer(*flags, "--output", run, ranks=3, controller="gloo")
    return run


def assert_same_run(run, alone, ranks):
    assert [line["step"] for line in runs.steps(run)] == list(range(1, STEPS + 1))
    np.testing.assert_allclose(runs.losses(run), runs.losses(alone), atol=1e-4, rtol=0)
    ours, theirs = runs.summary(run), runs.summary(alone)
    assert ours["world_size"] == len(ours["weights_sha256"]) == ranks
    assert len(set(ours["weights_sha256"])) == 1
    assert (ours["dev"]["examples"], ours["dev"]["score"]) == (33, theirs["dev"]["score"])
    assert ours["dev"]["loss"] == pytest.approx(theirs["dev"]["loss"], abs=1e-4)


def test_the_loss_falls(alone):
    assert np.mean(runs.losses(alone)[-6:]) < 0.8 * np.mean(runs.losses(alone)[:6])


def test_three_ranks(three, alone):
    assert_same_run(three, alone, 3)


def test_four_ranks_of_which_one_at_times_has_no_rows(flags, alone, tmp_path):
    done = trainer(*flags, "--output", tmp_path, ranks=4, controller=runs.mpi())
    assert_same_run(tmp_path, alone, 4)
    for fact in ("Device: CPU", "4 ranks (MPI)", "67 train rows", "40 steps of", "rate 0.0002"):
        assert done.stderr.count(fact) == 1
    assert "\r" not in done.stderr, "a log gets plain lines"
    assert all(line.startswith("[1,0]") for line in done.stderr.splitlines()), "and no noise"


def test_two_ranks_that_need_different_numbers_of_pieces(flags, alone, tmp_path):
    trainer(*flags, "--output", tmp_path, "--token-cap", 125, ranks=2, controller="gloo")
    assert_same_run(tmp_path, alone, 2)


def test_accumulation_alone(flags, alone, tmp_path):
    runs.here(*flags, "--output", tmp_path, "--token-cap", 150)
    assert_same_run(tmp_path, alone, 1)
    assert runs.losses(tmp_path) != runs.losses(alone), "the sums were made in another order"


def test_sigterm_on_one_rank_then_resuming_gives_the_same_bits(flags, three, alone, tmp_path):
    run, moved = tmp_path / "run", tmp_path / "moved"
    with Launched(tmp_path / "log", *flags, "--output", run, ranks=3, controller="gloo") as job:
        job.until((run / "metrics.jsonl").exists)
        victim = job.rank(2)
        job.until(lambda: len(runs.steps(run)) >= 3)
        victim.send_signal(signal.SIGTERM)
        assert job.end() != 0
    stopped = len(runs.steps(run))
    assert job.said.count(f"error: interrupted after step {stopped} of {STEPS}") == 1
    assert not (run / "summary.json").exists()
    shutil.copytree(run, moved)

    done = trainer(*flags, "--output", run, ranks=3, controller="gloo")
    assert f"Resuming from the checkpoint of step {stopped}" in done.stderr
    assert runs.losses(run) == runs.losses(three)
    assert runs.summary(run)["weights_sha256"] == runs.summary(three)["weights_sha256"]
    np.testing.assert_equal(runs.weights(run), runs.weights(three))

    assert "Resuming" in runs.here(*flags, "--output", moved)
    assert_same_run(moved, alone, 1)


def test_ranks_skip_scale_and_stop_early_together(small_flags, tmp_path):
    def poison(weights, pieces):
        weights[runs.WORDS][pieces.index("idle")] = np.nan

    rows = [*runs.ROWS[:31], {"text": "idle", "labels": []}]
    flags = (
        *small_flags,
        *("--model", runs.write_model(tmp_path / "bert", change=poison)),
        *("--train", runs.write_rows(tmp_path / "train.jsonl", rows), "--batch-size", 8),
        *("--precision", "fp16", "--learning-rate", 1e-5, "--epochs", 50, "--patience", 2),
    )
    trainer(*flags, "--output", tmp_path / "two", "--compress-gradients", ranks=2)
    runs.here(*flags, "--output", tmp_path / "one")
    summary, lines = runs.summary(tmp_path / "two"), runs.steps(tmp_path / "two")
    assert summary["stopped_early"]
    assert summary["steps"] == summary["best_step"] + 2 * 4
    assert len(set(summary["weights_sha256"])) == 1
    assert sum(line["loss"] is None for line in lines) == summary["steps"] // 4
    skipped = [line for line in lines if line["grad_norm"] is None]
    assert lines[-1]["loss_scale"] == 2**16 / 2 ** len(skipped)
    two, one = ([s["grad_norm"] or 0 for s in runs.steps(tmp_path / n)] for n in ("two", "one"))
    np.testing.assert_allclose(two, one, rtol=0.01)


def test_a_stuck_rank_ends_the_job(small_flags, tmp_path):
    run = tmp_path / "run"
    flags = (*small_flags, "--output", run, "--max-steps", 10**6, "--stall-timeout", 8)
    with Launched(tmp_path / "log", *flags, ranks=2, controller=runs.mpi()) as job:
        job.until(lambda: runs.steps(run))
        job.rank(1).suspend()
        assert job.end() != 0
    assert "error: rank 0 has waited 8s" in job.said


def test_a_dead_rank_ends_the_job(small_flags, tmp_path):
    run = tmp_path / "run"
    flags = (*small_flags, "--output", run, "--max-steps", 10**6)
    with Launched(tmp_path / "log", *flags, ranks=2, controller="gloo") as job:
        job.until(lambda: runs.steps(run))
        job.rank(0).kill()
        assert job.end() != 0


def test_predict_and_evaluate_on_three_ranks(alone, small_inputs, tmp_path):
    texts = ["", "word " * 5000, *(row["text"] for row in runs.ROWS[:20]), " "]
    data = runs.write_rows(
        tmp_path / "in.jsonl", [{"id": n, "text": t} for n, t in enumerate(texts)]
    )
    predict = ("predict", "--model", alone, "--data", data, "--output")
    trainer(*predict, tmp_path / "three.jsonl", "--batch-size", 6, ranks=3)
    runs.here(*predict, tmp_path / "one.jsonl")
    spread, single = (runs.lines(tmp_path / name) for name in ("three.jsonl", "one.jsonl"))
    assert [line["id"] for line in spread] == list(range(len(texts)))
    for line, expected in zip(spread, single, strict=True):
        assert line["scores"] == pytest.approx(expected["scores"], abs=1e-5)

    dev = small_inputs / "dev.jsonl"
    done = trainer("evaluate", "--model", alone / "model", "--data", dev, "--json", ranks=2)
    scores, expected = json.loads(done.stdout), runs.summary(alone)["dev"]
    assert [scores[k] for k in ("examples", "score", "per_label")] == [
        expected[k] for k in ("examples", "score", "per_label")
    ]


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (["--learning-rte", "1"], "unknown flag --learning-rte. Did you mean --learning-rate?"),
        (["--dev", "nowhere.jsonl"], "nowhere.jsonl"),
        (["--labels", "few.txt"], "train.jsonl, line"),
        (["--max-length", "129"], "--max-length 129 is beyond the model's 128 positions"),
        (["--device", "gpu"], "--device gpu, but"),
    ],
    ids=["flag", "file", "label", "length", "device"],
)
def test_bad_input_gets_one_message_and_every_rank_exits_2(small_flags, tmp_path, wrong, message):
    (tmp_path / "few.txt").write_text("billing\ndelivery\n")
    rank = shlex.join(support.command(*small_flags, *wrong)) + '; echo "status $?"'
    command = ["horovodrun", "-np", "2", "--gloo", "sh", "-c", rank]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=240)
    assert done.stdout.count("status 2") == 2, done.stderr
    assert done.stderr.count("error: ") == 1
    assert message in done.stderr
    assert "Traceback" not in done.stderr
    assert not (tmp_path / "runs").exists()


def test_without_horovod_one_process_works_and_a_launch_is_refused(small_flags, tmp_path):
    (tmp_path / "horovod.py").write_text("raise ImportError('built for another TensorFlow')")
    env, run = {"PYTHONPATH": str(tmp_path)}, tmp_path / "run"
    flags = (*small_flags, "--max-steps", 2, "--output", run)
    done = trainer(*flags, env=env | {"OMPI_COMM_WORLD_SIZE": "2"}, status=1)
    assert "Horovod does not load (built for another TensorFlow)" in done.stderr
    assert not run.exists()

    trainer(*flags, env=env)
    data = runs.write_rows(tmp_path / "in.jsonl", runs.ROWS[:3])
    trainer("predict", "--model", run, "--data", data, "--output", tmp_path / "out", env=env)
    assert len(runs.lines(tmp_path / "out")) == 3


def test_the_demo_draws_a_bar_on_the_launchers_terminal_and_runs_once(tmp_path):
    screen, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (24, 120))
    job = subprocess.Popen(
        support.command(ranks=2), cwd=tmp_path, stdin=subprocess.DEVNULL, stderr=terminal
    )
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError), open(screen, "rb", buffering=0) as reader:
        while chunk := reader.read(4096):
            shown += chunk
    assert job.wait() == 0, shown
    assert re.search(r"\rstep 112/112 \|\S+\| loss [\d.]+  [\d.]+ examples/s", shown.decode())
    assert b"<stderr>" not in shown
    assert b"model-written" in shown
    assert runs.summary(tmp_path / "runs/demo")["dev"]["score"] > 0.8

    with contextlib.chdir(tmp_path):
        again = runs.here()
    assert "already finished" in again
    assert "--overwrite" in again
