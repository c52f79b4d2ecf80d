"""What each released format stored must open in every later release.

The folders in `released/` are never rewritten: a new format version adds a folder. Each holds a
finished run, its job file and inputs, and the predictions that its release made.
From format 2, the checkpoints hold their dev outputs compressed, as a run with many labels does.
The sixth has the arrays of --gradient-rank.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests import runs

FOLDERS = sorted((Path(__file__).parent / "released").glob("format-?"))


@pytest.fixture(params=FOLDERS, ids=lambda folder: folder.name)
def stored(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "copy"))
    return request.param


def test_it_is_known_to_be_finished(stored):
    assert "already finished" in runs.here("--config", "job.yaml")


def test_it_resumes_to_the_same_model(stored):
    Path("run/summary.json").unlink()
    shutil.rmtree("run/model")
    shutil.rmtree(max(Path("run/checkpoints").iterdir()))
    said = runs.here("--config", "job.yaml")
    assert "Resuming from the checkpoint of step 4" in said
    if "kernels" not in Path("job.yaml").read_text():
        assert ("began with --kernels set to plain" in said) == ("fused kernels (" in said)
    np.testing.assert_allclose(runs.losses(Path("run")), runs.losses(stored / "run"), atol=1e-5)
    resumed = runs.weights(Path("run"))
    for name, value in runs.weights(stored / "run").items():
        np.testing.assert_allclose(resumed[name], value, atol=1e-3, err_msg=name)


def test_it_is_scored_from_its_last_checkpoint(stored):
    Path("run/summary.json").unlink()
    assert "Resuming from the checkpoint of step 8" in runs.here("--config", "job.yaml")
    now, then = runs.summary(Path("run"))["dev"], runs.summary(stored / "run")["dev"]
    assert now["self_tuned"]["score"] == pytest.approx(then.get("self_tuned", then)["score"])
    assert now["score"] == pytest.approx(then.get("cross_tuned", now)["score"])
    assert 0 < now["loss"] == then.get("loss", now["loss"])


def test_its_model_predicts_the_same(stored):
    runs.here("predict", "--model", "run", "--data", "dev.jsonl", "--output", "now.jsonl")
    now, then = runs.lines(Path("now.jsonl")), runs.lines(stored / "predictions.jsonl")
    for ours, theirs in zip(now, then, strict=True):
        assert ours["labels"] == theirs["labels"]
        assert ours["scores"] == pytest.approx(theirs["scores"], abs=1e-5)


def test_its_model_still_knows_its_training_texts(stored, capsys):
    runs.here("evaluate", "--model", "run", "--data", "train.jsonl", "--json")
    assert json.loads(capsys.readouterr().out)["seen_examples"] == 12


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda config: config["settings"].update(eval_every=2), "epoch was 2 and is now 3"),
        (lambda config: config.update(steps=9), "steps was 9 and is now 8"),
        (lambda config: config["labels"].pop(), "its labels were"),
    ],
)
def test_a_run_without_a_row_hash_needs_the_same_counts_and_labels(
    tmp_path, monkeypatch, change, cause
):
    monkeypatch.chdir(shutil.copytree(FOLDERS[0], tmp_path / "copy"))
    Path("run/summary.json").unlink()
    config = json.loads(Path("run/config.json").read_text())
    change(config)
    Path("run/config.json").write_text(json.dumps(config))
    before = runs.files(Path("run"))
    assert cause in runs.here("--config", "job.yaml", status=2)
    assert runs.files(Path("run")) == before


@pytest.mark.parametrize("name", ["export-1", "export-2"])
def test_an_export_predicts_the_same(name, tmp_path):
    folder, output = FOLDERS[0].with_name(name), tmp_path / "now.jsonl"
    texts = folder / "texts.jsonl"
    runs.here("predict", "--model", folder / "export", "--data", texts, "--output", output)
    for now, then in zip(runs.lines(output), runs.lines(folder / "predictions.jsonl"), strict=True):
        assert now == then | {"scores": pytest.approx(then["scores"], abs=1e-5)}
