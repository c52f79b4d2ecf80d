"""A run of each task and each tagger's head, as format version 1 stored it.

Each folder of `released/format-1-tasks` has a finished run without its last checkpoint, and the
predictions of that release. To keep the files small, its LSTMs were given 2 units in place of 200.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests import runs
from tests.support import ROOT
from trainer import migrations
from trainer.tasks import registry
from trainer.tasks.tag import heads

STORED = ROOT / "tests" / "released" / "format-1-tasks"
NAMES = sorted(job.parent.name for job in STORED.glob("*/job.yaml"))


@pytest.fixture(params=NAMES)
def stored(request, tmp_path, monkeypatch):
    monkeypatch.setattr(heads, "LSTM_UNITS", 2)
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "copy") / request.param)
    return STORED / request.param


def assert_close(now, then, atol):
    """JSON values that are equal but for rounding."""
    if isinstance(then, dict):
        assert list(now) == list(then)
        assert_close(list(now.values()), list(then.values()), atol)
    elif isinstance(then, list):
        for ours, theirs in zip(now, then, strict=True):
            assert_close(ours, theirs, atol)
    else:
        assert now == (pytest.approx(then, abs=atol) if isinstance(then, float) else then)


def only_keys_of(then, now):
    """Later releases add scores."""
    return {k: only_keys_of(then[k], now[k]) for k in then} if isinstance(then, dict) else now


def assert_predicts_alike(stored, atol):
    if stored.name != "mlm":
        flags = ("--predicate-column", "verb") if "lstm" in stored.name else ()
        flags += ("--overwrite",)
        runs.here("predict", "--model", "run", "--data", "../dev.jsonl", "--output", "now", *flags)
        assert_close(runs.lines(Path("now")), runs.lines(stored / "predictions.jsonl"), atol)


def test_every_task_and_every_head_of_a_tagger_is_stored():
    tasks = {"multilabel", "classify", "regress", "mlm"}
    assert set(NAMES) == tasks | {f"tag-{head}" for head in registry.find("tag").heads}


def test_a_finished_run_stays_finished_and_predicts_alike(stored):
    assert "already finished" in runs.here("--config", "job.yaml")
    assert_predicts_alike(stored, 1e-5)


def test_an_interrupted_run_resumes_to_the_same_losses_scores_and_model(stored):
    Path("run/summary.json").unlink()
    shutil.rmtree("run/model")
    assert "Resuming from the checkpoint of step 4" in runs.here("--config", "job.yaml")
    np.testing.assert_allclose(runs.losses(Path("run")), runs.losses(stored / "run"), atol=1e-5)
    now, then = (runs.summary(at / "run")["dev"] for at in (Path(), stored))
    if "cross_tuned" in then:  # The labels' scores were those of the model's own thresholds.
        own, labels = now["self_tuned"]["per_label"], then.pop("per_label")
        for label, entry in own.items():
            assert_close(entry, only_keys_of(entry, labels[label]), 1e-4)
    then = migrations.scores(then)
    assert_close(only_keys_of(then, now), then, 1e-4)
    assert now["loss"] > 0
    assert "Dev loss" in Path("run/report.html").read_text()
    now, then = (json.loads((at / "run/model/config.json").read_text()) for at in (Path(), stored))
    assert now == then
    assert_predicts_alike(stored, 1e-4)


def test_an_interrupted_run_that_has_stored_a_model_resumes_too(stored):
    Path("run/summary.json").unlink()
    assert "Resuming from the checkpoint of step 4" in runs.here("--config", "job.yaml")


@pytest.mark.parametrize("stored", ["regress", "tag-crf"], indirect=True)
def test_training_goes_on_from_a_stored_head(stored):
    flags = ("--model", "run", "--output", "next", "--max-steps", 1, "--learning-rate", 1e-9)
    assert "starts anew" not in runs.here("--config", "job.yaml", *flags)
    for name, value in runs.weights(stored / "run").items():
        np.testing.assert_allclose(runs.weights(Path("next"))[name], value, atol=1e-6)


def head_rate(run):
    return json.loads((run / "config.json").read_text())["settings"]["head_learning_rate"]


@pytest.mark.parametrize(
    ("stored", "name", "kept"),
    [
        ("tag-crf", "train-cbe794aa", "--head-learning-rate unset"),
        ("regress", "train-a53cae59", "--standardize set to False"),
    ],
    indirect=["stored"],
)
def test_a_run_without_output_is_found_and_keeps_its_earlier_defaults(stored, name, kept):
    job, run = Path("job.yaml"), Path("runs", name)  # as version 1 named it
    job.write_text(job.read_text().replace("output: run\n", ""))
    run.parent.mkdir()
    Path("run").rename(run)
    assert f"This run began with {kept}, and keeps it" in runs.here("--config", job)
    assert list(run.parent.iterdir()) == [run]


@pytest.mark.parametrize("stored", ["tag-softmax"], indirect=True)
def test_only_a_new_tagger_gets_the_tasks_head_learning_rate(stored):
    flags = "--config", "job.yaml", "--max-steps", 1, "--learning-rate", 1e-4, "--bias-correction"
    assert "the head's learning rate is 0.003" in runs.here(*flags, "--overwrite")
    assert head_rate(Path("run")) == 3e-3
    # Adam's first step moves a weight by its learning rate, and the bias starts at zero.
    assert np.abs(runs.weights(Path("run"))["classifier.bias"]) == pytest.approx(3e-3, rel=0.01)
    assert "already finished" in runs.here(*flags, "--head-learning-rate", 3e-3)
    said = runs.here(*flags, "--head-learning-rate", 1e-4, status=2)
    assert "--head-learning-rate was 0.003 and is now 0.0001" in said
    runs.here(*flags, "--model", "run", "--output", "next")
    assert head_rate(Path("next")) is None
