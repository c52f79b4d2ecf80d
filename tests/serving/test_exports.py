"""Each export, loaded in a fresh process that has no trainer, against `predict`."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests import runs
from tests.serving.models import MODELS, ROWS, commanded, export, scores
from trainer.exporting import pb
from trainer.exporting.settings import FILES
from trainer.tasks.card import Card
from trainer.tasks.multilabel.task import MultiLabel
from trainer.tasks.signature import Signature

WITH_HEAD = [form for form in FILES if form != "sentence-transformers"]
GRAPHS = [(name, form) for name in MODELS for form in ("pb", "savedmodel", "onnx")]


@pytest.fixture(scope="module")
def exports(models, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports")
    for name, model in models.items():
        for form in WITH_HEAD:
            lossy = ["--lossy"] * ((name, form) == ("classify-mean", "huggingface"))
            said = export(model, form, folder / f"{name}-{form}", *lossy)
            (folder / f"{name}-{form}.log").write_text(said)
    return folder


@pytest.fixture(scope="module")
def served(exports):
    (exports / "rows.json").write_text(json.dumps(ROWS))
    script, folders = Path(__file__).with_name("consumer.py"), exports.glob("*/")
    command = [sys.executable, "-I", script, exports / "rows.json", *folders]
    done = subprocess.run(command, capture_output=True, text=True, cwd=exports)
    assert done.returncode == 0, done.stderr
    assert "gradient" not in done.stderr
    return json.loads(done.stdout)


def manifest(folder):
    return json.loads((folder / "export.json").read_text())


@pytest.mark.parametrize(("name", "form"), GRAPHS)
def test_graphs_equal_predict_at_any_batch_and_padding(served, predicted, name, form):
    expected, found = scores(predicted[name]), dict(served[f"{name}-{form}"])
    assert expected.std(axis=0).mean() > 0.002  # The text matters far more than the tolerance.
    assert found.pop("no rows") == []
    assert len(found) == 5
    for way, outputs in found.items():
        np.testing.assert_allclose(outputs, expected, rtol=0, atol=1e-4, err_msg=way)


def test_transformers_gets_the_head_that_it_has(served, predicted):
    found, expected = served["multilabel-cls-huggingface"], predicted["multilabel-cls"]
    np.testing.assert_allclose(found["together"], scores(expected), rtol=0, atol=1e-4)
    assert found["labels"] == list(expected[0]["scores"])
    assert found["unmatched"] == []


def test_transformers_gets_the_encoder_alone_otherwise(served, exports, models, tmp_path):
    found, name = served["classify-mean-huggingface"], "classify-mean"
    expected = commanded("embed", models[name], tmp_path)
    np.testing.assert_allclose(found["together"], expected, rtol=0, atol=1e-4)
    assert all("pooler" in key for key in found["unmatched"])  # This BERT never had one.
    assert "holds the encoder alone" in (exports / f"{name}-huggingface.log").read_text()
    assert manifest(exports / f"{name}-huggingface")["head"] is None


@pytest.mark.parametrize("form", WITH_HEAD)
def test_labels_and_thresholds_give_predicts_decisions(served, exports, predicted, form):
    about = manifest(exports / f"multilabel-cls-{form}")
    chosen = np.array(served[f"multilabel-cls-{form}"]["together"]) > about["thresholds"]
    assert 0 < chosen.mean() < 1
    found = [np.array(about["labels"])[row].tolist() for row in chosen]
    assert found == [record["labels"] for record in predicted["multilabel-cls"]]
    assert manifest(exports / f"classify-mean-{form}")["thresholds"] is None


def test_thresholds_are_those_of_the_task():
    wanted = np.float32([0.5, 0.3, 1e-6, 0.999, 0, 1])

    task = MultiLabel(
        Card("multilabel", "cls", tuple("abcdef"), 9, tuned={"thresholds": wanted.tolist()})
    )
    told = np.float32([task.export_details()["thresholds"]])
    assert not task.scorer.decide(told).any()
    assert task.scorer.decide(np.nextafter(told, np.float32(2))).all()


def test_a_wrong_export_is_caught_and_not_written(model, tmp_path, monkeypatch):
    monkeypatch.setattr(Signature, "served", lambda self, scores, inputs: [scores + 1e-3])
    assert "the export differs from" in export(model, "pb", tmp_path / "out", status=1)
    assert not (tmp_path / "out").exists()


def test_a_model_too_large_to_freeze(model, tmp_path, monkeypatch):
    monkeypatch.setattr(pb, "MOST_BYTES", 1000)
    assert "Use --format savedmodel" in export(model, "pb", tmp_path / "out", status=2)


@pytest.mark.parametrize("form", ["huggingface", "sentence-transformers"])
def test_the_head_is_not_dropped_unasked(models, tmp_path, form):
    said = export(models["classify-mean"], form, tmp_path / "out", status=2)
    assert "head" in said
    assert "add --lossy" in said
    assert not (tmp_path / "out").exists()


def test_windows_are_lost_only_on_request(windowed, tmp_path):
    assert "beyond 37 tokens" in export(windowed, "onnx", tmp_path / "out", status=2)
    assert "beyond 37 tokens" in export(windowed, "huggingface", tmp_path / "out", "--lossy")
    assert manifest(tmp_path / "out")["window_overlap"] == 8


def test_to_and_from_s3(model, exports, bucket):
    from trainer import storage

    for path in (model / "model").iterdir():
        storage.upload(path, f"{bucket}/run/model/{path.name}")
    export(f"{bucket}/run", "savedmodel", f"{bucket}/out")
    assert storage.list_files(f"{bucket}/out") == sorted([*FILES["savedmodel"], "export.json"])
    export(f"{bucket}/run", "pb", f"{bucket}/out", "--overwrite")
    assert runs.files(storage.fetch(f"{bucket}/out")) == runs.files(exports / "multilabel-cls-pb")
    assert "Add --overwrite" in export(model, "pb", f"{bucket}/run/model", status=2)
    said = export(f"{bucket}/run", "pb", f"{bucket}/run/model", "--overwrite", status=2)
    assert "read as --model" in said
