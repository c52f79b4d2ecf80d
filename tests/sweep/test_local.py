"""`trainer sweep` on this machine, with real runs."""

import contextlib
import io
import json
import shutil
import signal
import statistics
from pathlib import Path

import pytest

from tests import runs, support
from trainer.cli import train
from trainer.training import supervisor

RELEASED = support.ROOT / "tests" / "released"


def command(*arguments, status=0):
    """What it printed, and what it said."""
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        said = runs.here(*arguments, status=status)
    return printed.getvalue(), said


@pytest.fixture
def started(monkeypatch):
    """The runs that a sweep starts. They train in this process, which saves seconds for each."""
    names = []

    def in_this_process(given, ranks):
        names.append("/".join(Path(given["output"]).parts[-2:]))
        return train.execute(given)

    monkeypatch.setattr(supervisor, "train", in_this_process)
    return names


def stored(folder):
    return json.loads((folder / "sweep.json").read_text())


def test_folds_give_means_and_a_failed_run_is_shown(small_inputs, tmp_path, started):
    # 65 rows in two folds are one step an epoch, or two, so --eval-every resolves differently.
    flags = ["--train", runs.write_rows(tmp_path / "train.jsonl", runs.ROWS[:65]), "--folds", 2]
    flags += ["--model", small_inputs / "bert", "--max-steps", 2, "--vary", "layers=1,99,2"]
    printed, said = command("sweep", *flags, "--output", tmp_path / "out", status=2)

    found = stored(tmp_path / "out")
    one, failed, two = found["trials"]
    for trial in (one, two):
        devs = [runs.summary(Path(path))["dev"] for path in trial["runs"]]
        scores = [dev["score"] for dev in devs]
        assert sorted(dev["examples"] for dev in devs) == [32, 33]
        assert (trial["mean"], trial["std"]) == (statistics.fmean(scores), statistics.stdev(scores))
        assert f"{trial['mean']:.4f}" in printed
    assert (failed["settings"], failed["mean"], found["status"]) == ({"layers": 99}, None, "failed")
    assert list(found["failures"]) == failed["runs"]
    assert "0 of 2" in printed
    assert "2 of 6 runs failed" in said
    assert found["failures"][failed["runs"][0]] in said.partition("runs failed")[2]

    printed, said = command("compare", tmp_path / "out", "--json")
    assert json.loads(printed)["groups"] == [one, two]
    assert "lacks 2 runs" in said

    started.clear()
    command("sweep", *flags, "--output", tmp_path / "out", status=2)
    assert started == ["layers=99/seed-42-fold-1", "layers=99/seed-42-fold-2"]


def test_a_signal_saves_the_run_and_the_sweep_resumes(small_flags, tmp_path, request):
    flags = ("sweep", *small_flags, "--max-steps", 150, "--eval-every", 150, "--seeds", 1)
    flags += ("--output", tmp_path / "out")
    with runs.Launched(tmp_path / "log", *flags) as job:
        job.until(lambda: "step 1/" in job.said)
        job.process.send_signal(signal.SIGTERM)
        assert job.end() == 1
    assert "the sweep was interrupted" in job.said
    assert stored(tmp_path / "out")["status"] == "unfinished"
    request.getfixturevalue("started")
    assert "Resuming from the checkpoint" in command(*flags)[1]
    assert stored(tmp_path / "out")["status"] == "finished"


@pytest.fixture
def released(tmp_path, monkeypatch):
    """The flags of a stored sweep, which ran on the inputs of format 2, in a copy of both."""
    monkeypatch.chdir(shutil.copytree(RELEASED / "format-2", tmp_path / "copy"))
    shutil.copytree(RELEASED / "sweep-1", ".", dirs_exist_ok=True)
    return "sweep", "--config", "sweep.yaml"


def test_a_released_sweep_is_finished_even_when_moved(released, started):
    then = stored(Path("sweep"))
    Path("sweep").rename("moved")
    Path("train.jsonl").rename("renamed.jsonl")
    moved = ("--output", "moved", "--train", "renamed.jsonl", "--log-every", 3, "--json")
    now = json.loads(command(*released, *moved)[0])
    compared = json.loads(command("compare", "moved", "--json")[0])
    assert not started
    assert now["verdict"] == compared["verdict"]
    devs = [
        [runs.summary(RELEASED / "sweep-1" / path)["dev"] for path in trial["runs"]]
        for trial in then["trials"]
    ]
    expected = [statistics.fmean(dev["cross_tuned"]["score"] for dev in its) for its in devs]
    for trials in (now["trials"], compared["groups"]):
        assert [trial["mean"] for trial in trials] == expected


def test_a_sweep_of_format_2_is_finished(released, started):
    shutil.rmtree("sweep")
    shutil.copytree(RELEASED / "sweep-2", ".", dirs_exist_ok=True)
    assert json.loads(command(*released, "--json")[0]) == stored(RELEASED / "sweep-2/sweep")
    assert not started


def test_a_released_sweep_trains_its_other_runs_as_it_began(released, started):
    then = runs.losses(RELEASED / "sweep-1/sweep/head=mean/seed-43")
    for _ in ("from format 1", "from format 2"):
        shutil.rmtree("sweep/head=mean/seed-43")
        command(*released)
        assert runs.losses(Path("sweep/head=mean/seed-43")) == pytest.approx(then, abs=1e-4)
    assert started == ["head=mean/seed-43"] * 2


def test_a_sweep_replaces_no_model_that_it_reads_and_is_as_private_as_its_data(released, started):
    shutil.copytree("run/model", "sweep/head=cls/seed-42/model", dirs_exist_ok=True)
    before = runs.files(Path("sweep"))
    said = command(*released, "--model", "sweep/head=cls/seed-42", "--overwrite", status=2)[1]
    assert "is being read as --model" in said
    assert (started, runs.files(Path("sweep"))) == ([], before)
    Path("train.jsonl").chmod(0o600)
    command(*released)
    assert Path("sweep/sweep.json").stat().st_mode & 0o077 == 0


def test_other_settings_or_data_are_refused_and_nothing_is_lost(released, started):
    before = runs.files(Path("sweep"))
    assert "--warmup was 0.1 and is now 0.5" in command(*released, "--warmup", 0.5, status=2)[1]
    runs.write_rows(Path("dev.jsonl"), runs.lines(Path("dev.jsonl"))[1:])
    assert "--dev has changed" in command(*released, status=2)[1]
    assert (started, runs.files(Path("sweep"))) == ([], before)


def test_an_interrupted_overwrite_goes_on_overwriting(released, started, monkeypatch):
    def interrupt(given, ranks):
        raise KeyboardInterrupt

    flags = (*released, "--warmup", 0.5, "--vary", "head=cls", "--seeds", 1)
    with monkeypatch.context() as patch:
        patch.setattr(supervisor, "train", interrupt)
        assert "without --overwrite" in command(*flags, "--overwrite", status=1)[1]
    command(*flags)
    command(*flags)
    assert started == ["head=cls/seed-42"]
    config = json.loads(Path("sweep/head=cls/seed-42/config.json").read_text())
    assert config["settings"]["warmup"] == 0.5
