"""Training, prediction and exports agree on the ids, also in runs that version 1 began."""

import json
import shutil
import unicodedata
from pathlib import Path

import numpy as np
import pytest
import tokenizers

import trainer
from tests import runs
from trainer.models.pretrained import describe

RELEASED = Path(__file__).parents[1] / "released" / "format-1"


@pytest.fixture
def released(tmp_path, monkeypatch):
    """A run of version 1 at step 4, whose model's `tokenizer.json` gives other ids."""
    monkeypatch.chdir(shutil.copytree(RELEASED, tmp_path / "copy"))
    backend = describe("bert").vocabulary.backend
    backend.normalizer = tokenizers.normalizers.Replace("e", "a")
    backend.save("bert/tokenizer.json")
    assert describe("bert").version_1_vocabulary
    Path("run/summary.json").unlink()
    shutil.rmtree(max(Path("run/checkpoints").iterdir()))


def fingerprints(run):
    return json.loads((run / "config.json").read_text())["fingerprints"]


@pytest.mark.parametrize("named", [True, False])
def test_a_run_of_version_1_resumes_with_its_ids(released, named):
    run, job = Path("run"), Path("job.yaml")
    if not named:
        job.write_text(job.read_text().replace("output: run\n", ""))
        Path("runs").mkdir()
        run = run.rename("runs/train-1d225f40")  # as version 1 named it
    assert "Resuming from the checkpoint of step 4" in runs.here("--config", job)
    np.testing.assert_allclose(runs.losses(run), runs.losses(RELEASED / "run"), atol=1e-5)
    assert fingerprints(run) == fingerprints(RELEASED / "run")
    assert describe(str(run)).vocabulary == describe(str(RELEASED / "run")).vocabulary


def test_a_new_run_takes_the_models_own_tokenizer(released):
    runs.here("--config", "job.yaml", "--overwrite")
    assert fingerprints(Path("run"))["model"] != fingerprints(RELEASED / "run")["model"]
    assert not np.allclose(runs.losses(Path("run")), runs.losses(RELEASED / "run"), atol=1e-4)
    assert describe("run").vocabulary.normalizers == describe("bert").vocabulary.normalizers
    assert "already finished" in runs.here("--config", "job.yaml")


def test_decomposed_accents_score_alike_in_the_command_and_in_python(tmp_path):
    rows = [{"text": "café", "labels": ["a"]}, {"text": "thé", "labels": []}]
    base, run = runs.write_model(tmp_path / "bert", rows), tmp_path / "run"
    (tmp_path / "rules").write_text("a: ^thé$\n")
    runs.here(
        *("--model", base, "--train", runs.write_rows(tmp_path / "train", rows), "--no-lowercase"),
        *("--rules", tmp_path / "rules", "--max-steps", 1, "--dev-fraction", 0, "--output", run),
    )
    texts = [unicodedata.normalize("NFD", text) for text in ("café", " thé\n", "unknown")]
    data = runs.write_rows(tmp_path / "data", [{"text": text} for text in texts])
    runs.here("predict", "--model", run, "--data", data, "--output", tmp_path / "out")
    expected = [line["scores"]["a"] for line in runs.lines(tmp_path / "out")]
    assert expected[1] == 1
    assert abs(expected[0] - expected[2]) > 1e-5
    found = [record["scores"]["a"] for record in trainer.load(run).predict(texts)]
    assert found == pytest.approx(expected, abs=1e-7)
