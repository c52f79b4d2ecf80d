"""`--precision int8` and `export --format onnx --int8`, against fp32 and against each other."""

import importlib.util
import json
import re

import numpy as np
import onnxruntime
import pytest
import tokenizers

import trainer
from tests import runs, support
from tests.serving.models import LONG, PLAIN, export, scores
from trainer.exporting import onnx
from trainer.inference import int8
from trainer.machine import hardware
from trainer.tasks.signature import padded

TEXTS = ["", LONG, *PLAIN]
INT8 = ("--precision", "int8")


@pytest.fixture
def data(tmp_path):
    return runs.write_rows(tmp_path / "in.jsonl", [{"text": text} for text in TEXTS])


def predict(model, data, *flags):
    """The scores, and what the command said."""
    out = data.with_name("out.jsonl")
    said = runs.here(
        "predict", "--model", model, "--data", data, "--output", out, "--overwrite", *flags
    )
    return scores(runs.lines(out)), said


def served(folder):
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    return session.run(["scores"], padded(tokenizer.encode_batch(TEXTS)))[0]


def figure(said, name):
    return float(re.search(rf"int8 against fp32, .*{name} ([\d.e-]*\d)", said)[1])


def most_agree(found, expected):
    """The last bit of an activation may tip its rounding, and so move a row."""
    return np.median(np.abs(found - expected).max(axis=1)) < 1e-5


def test_predict_says_how_far_the_scores_move(windowed, data):
    (exact, _), (found, said) = predict(windowed, data), predict(windowed, data, *INT8)
    moves = np.abs(found - exact).max(axis=1)
    assert 1e-4 < moves.max() < 0.1
    assert figure(said, "mean score change") == pytest.approx(moves.mean(), rel=0.2)
    assert figure(said, "largest") == pytest.approx(moves.max(), rel=0.2)
    assert "emulates" not in said


def test_a_row_does_not_depend_on_its_batch_or_its_rank(model, data, tmp_path):
    together, _ = predict(model, data, *INT8)
    assert most_agree(predict(model, data, *INT8, "--batch-size", 1)[0], together)
    flags = ("--model", model, "--data", data, "--output", tmp_path / "ranks", *INT8)
    done = support.trainer("predict", *flags, ranks=2)
    assert most_agree(scores(runs.lines(tmp_path / "ranks")), together)
    assert done.stderr.count("int8 against fp32") == 1


def test_embed_says_how_far_the_vectors_turn(model, data, tmp_path):
    flags = ("embed", "--model", model, "--data", data, "--output")
    runs.here(*flags, tmp_path / "fp32.npy")
    said = runs.here(*flags, tmp_path / "int8.npy", *INT8)
    a, b = (np.load(tmp_path / name) for name in ("fp32.npy", "int8.npy"))
    cosines = (a * b).sum(axis=1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)
    assert np.abs(a - b).max() > 1e-4
    assert cosines.min() > 0.99
    assert figure(said, "least") == pytest.approx(cosines.min(), abs=1e-4)


def test_evaluate_scores_a_masked_language_model(small_inputs, tmp_path, capsys):
    """Its graph reads targets, and its output layer shares the word embeddings."""
    data = small_inputs / "dev.jsonl"
    flags = ("--task", "mlm", "--model", small_inputs / "bert", "--train", data, "--max-steps", 1)
    runs.here(*flags, "--dev-fraction", 0, "--output", tmp_path / "run")
    losses = []
    for precision in ("fp32", "int8"):
        capsys.readouterr()
        flags = ("--model", tmp_path / "run", "--data", data, "--precision", precision, "--json")
        runs.here("evaluate", *flags)
        losses.append(json.loads(capsys.readouterr().out)["loss"])
    assert 0 < abs(losses[0] - losses[1]) < 0.05


def test_an_int8_export_computes_what_predict_does(model, data, tmp_path):
    said = export(model, "onnx", tmp_path / "out", "--int8")
    assert most_agree(served(tmp_path / "out"), predict(model, data, *INT8)[0])
    about = json.loads((tmp_path / "out/export.json").read_text())
    assert 1e-4 < about["checked"]["int8"]["largest"] == figure(said, "largest")
    assert runs.files(tmp_path / "out").keys() == {"export.json", *about["files"]}


def test_large_weights_get_a_file_of_their_own(model, data, tmp_path, monkeypatch):
    folder = tmp_path / "out"
    with monkeypatch.context() as patch:
        patch.setattr(onnx, "MOST_BYTES", 1000)
        export(model, "onnx", folder)
    assert (folder / "model.onnx.data").stat().st_size > 20_000
    np.testing.assert_allclose(served(folder), predict(model, data)[0], atol=1e-4)
    export(model, "onnx", folder, "--overwrite")
    assert not (folder / "model.onnx.data").exists()


def test_refusals(model, data, tmp_path, monkeypatch):
    def refused(*flags):
        return runs.here(*flags, "--model", model, "--output", tmp_path / "out", status=2)

    predicting = ("predict", "--data", data, *INT8)
    assert "is for predict, evaluate and embed" in refused("train", "--train", data, *INT8)
    assert "--int8 needs --format onnx" in refused("export", "--format", "pb", "--int8")
    assert "cannot take --xla" in refused(*predicting, "--xla")
    monkeypatch.setattr(int8, "MOST_BYTES", 1000)
    assert "over 2 GiB in int8" in refused(*predicting)
    monkeypatch.setattr(hardware, "gpus_hidden", lambda: False)
    monkeypatch.setattr(hardware, "nvidia_cards", lambda: ["NVIDIA H100"])
    assert "Add --device cpu" in refused(*predicting)
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda x: None if "onnx" in x else find(x))
    for flags in (predicting, ("export", "--format", "onnx")):
        assert "(the `onnx` extra)" in refused(*flags)
    assert not (tmp_path / "out").exists()


def test_a_loaded_model_gives_what_the_commands_do(model, data, tmp_path):
    loaded = trainer.load(model, precision="int8")
    found = scores(loaded.predict(TEXTS))
    np.testing.assert_array_equal(found, predict(model, data, *INT8)[0])
    assert not np.allclose(found, predict(model, data)[0], atol=1e-5)
    runs.here("embed", "--model", model, "--data", data, "--output", tmp_path / "out.npy", *INT8)
    np.testing.assert_array_equal(loaded.embed(TEXTS), np.load(tmp_path / "out.npy"))
    with pytest.raises(trainer.TrainerError, match="only on a CPU"):
        trainer.load(model, precision="int8", device="gpu")
