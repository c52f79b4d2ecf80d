"""`predict` and `embed` lose no file, leak no row, cut no text and pass off no NaN as a result."""

import json
import shutil
import stat

import numpy as np
import pytest
import safetensors.numpy

import trainer
from tests import runs, support
from tests.serving.models import LONG, PAIRS, PLAIN, TEXTS, commanded, export, scores
from trainer import storage

COMMANDS = pytest.mark.parametrize("command", ["predict", "embed"])


@pytest.fixture
def data(tmp_path):
    return runs.write_rows(tmp_path / "in.jsonl", [{"text": text} for text in PLAIN])


@COMMANDS
def test_what_is_replaced(command, model, data, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    run, out = shutil.copytree(model, tmp_path / "run"), tmp_path / "run/out"
    out.write_text("mine")
    before, flags = runs.files(tmp_path), (command, "--model=~/run", "--data=~/in.jsonl")
    assert "Add --overwrite" in runs.here(*flags, "--output", out, status=2)
    flags += ("--overwrite", "--output")
    assert "read as --data" in runs.here(*flags, data, status=2)
    for name in ("model/model.safetensors", "model/tokenizer.json", "config.json"):
        assert "read as --model" in runs.here(*flags, run / name, status=2)
    assert runs.files(tmp_path) == before
    runs.here(*flags, out)
    assert out.read_bytes() != b"mine"


def test_what_is_replaced_in_s3(model, data, bucket):
    storage.upload(data, f"{bucket}/in/rows")
    storage.write_bytes(f"{bucket}/out", b"mine")
    flags = ("predict", "--model", model, "--data", f"{bucket}/in/", "--output")
    assert "Add --overwrite" in runs.here(*flags, f"{bucket}/out", status=2)
    assert "read as --data" in runs.here(*flags, f"{bucket}/in/rows", "--overwrite", status=2)
    assert storage.read_bytes(f"{bucket}/in/rows") == data.read_bytes()


@COMMANDS
def test_the_output_is_as_private_as_the_input(command, model, data, tmp_path):
    data.chmod(0o600)
    runs.here(command, "--model", model, "--data", data, "--output", tmp_path / "out")
    assert stat.S_IMODE((tmp_path / "out").stat().st_mode) == 0o600


@pytest.fixture
def damaged(models, tmp_path):
    folder = shutil.copytree(models["classify-mean"], tmp_path / "damaged")
    weights = runs.weights(folder)
    weights["bert.encoder.layer.1.intermediate.dense.weight"][0, 0] = np.nan
    safetensors.numpy.save_file(weights, folder / "model/model.safetensors")
    return folder


@pytest.mark.parametrize(
    "words",
    [
        ("predict",),
        ("predict", "--kernels", "plain"),
        ("predict", "--precision", "int8"),
        ("embed",),
        ("embed", "--pooling", "max"),
    ],
    ids=" ".join,
)
def test_nan_is_an_error(words, damaged, data, tmp_path):
    flags = ("--model", damaged, "--data", data, "--output", tmp_path / "out")
    assert "not finite" in runs.here(*words, *flags, status=2)
    assert not (tmp_path / "out").exists()


def test_nan_is_not_exported(damaged, tmp_path):
    assert "not finite" in export(damaged, "pb", tmp_path / "out", status=2)
    assert not (tmp_path / "out").exists()


def test_nan_is_an_error_on_all_ranks_and_in_python(damaged, data, tmp_path):
    flags = ("--model", damaged, "--data", data, "--output", tmp_path / "out")
    assert support.trainer("predict", *flags, ranks=2, status=2).stderr.count("not finite") == 1
    model = trainer.load(damaged)
    for call in (model.predict, model.embed):
        with pytest.raises(trainer.TrainerError, match="not finite"):
            call(PLAIN)


def test_texts_that_differ_after_a_long_preamble_get_their_own_vectors():
    texts = ["please note " * 100 + text for text in PLAIN]
    assert len(np.unique(trainer.load(support.TINY).embed(texts).round(4), axis=0)) == len(texts)


def test_max_length_overrules_the_length_of_training(model, tmp_path):
    rows = [{"text": LONG[:220] + " " + text} for text in PLAIN[:2]]
    flags = ("predict", "--model", model, "--data", runs.write_rows(tmp_path / "in", rows))
    assert "reads 37 tokens" in runs.here(*flags, "--output", tmp_path / "cut")
    assert "too long" not in runs.here(*flags, "--output", tmp_path / "whole", "--max-length", 128)
    cut, whole = (np.ptp(scores(runs.lines(tmp_path / n)), axis=0).max() for n in ("cut", "whole"))
    assert cut < 1e-6 < 1e-4 < whole
    assert "128 positions" in runs.here(
        *flags, "--output", tmp_path / "x", "--max-length", 129, status=2
    )


def test_a_length_that_nobody_chose_cuts_nothing(model, tmp_path):
    fitted = shutil.copytree(model / "model", tmp_path / "fitted")
    card = json.loads((fitted / "trainer.json").read_text())
    card["input"]["fitted_length"] = True
    (fitted / "trainer.json").write_text(json.dumps(card))
    whole, loaded = ("--max-length", 128), trainer.load(fitted)
    expected = scores(commanded("predict", model, tmp_path, *whole))
    assert np.abs(expected - scores(commanded("predict", model, tmp_path))).max() > 1e-3
    np.testing.assert_allclose(scores(commanded("predict", fitted, tmp_path)), expected, atol=1e-5)
    np.testing.assert_allclose(scores(loaded.predict(TEXTS, PAIRS)), expected, atol=1e-5)
    vectors = commanded("embed", model, tmp_path, *whole)
    np.testing.assert_allclose(commanded("embed", fitted, tmp_path), vectors, atol=1e-5)
    np.testing.assert_allclose(loaded.embed(TEXTS, PAIRS), vectors, atol=1e-5)
    export(fitted, "huggingface", tmp_path / "export")
    exported = trainer.load(tmp_path / "export").predict(TEXTS, PAIRS)
    np.testing.assert_allclose(scores(exported), expected, atol=1e-5)


@pytest.mark.parametrize(
    "name", ["classify", "mlm", "multilabel", "regress", "tag-crf", "tag-softmax"]
)
def test_no_task_hides_a_nan(name, tmp_path):
    run = support.ROOT / "tests/released/format-1-tasks" / name / "run"
    folder = shutil.copytree(run, tmp_path / "run")
    weights = runs.weights(folder)
    weights["bert.encoder.layer.0.output.dense.bias"][0] = np.nan
    safetensors.numpy.save_file(weights, folder / "model/model.safetensors")
    command = "embed" if name == "mlm" else "predict"
    flags = ("--data", run.parents[1] / "dev.jsonl", "--output", tmp_path / "out")
    assert "not finite" in runs.here(command, "--model", folder, *flags, status=2)
