"""The predictor does each piece of work once, on one save of the model."""

import contextlib
import gc
import io
import json
import shutil
import tempfile
import weakref

import numpy as np
import pytest
import safetensors

import trainer
from tests import runs
from tests.serving.models import TEXTS, commanded, export, scores
from trainer.data import rows
from trainer.inference import forward, saved
from trainer.models import hub
from trainer.nn import kernel_check
from trainer.serving import spool


def weights_file(weights, chosen):
    return b"".join(saved.weights_pieces(weights, chosen))


def counted(monkeypatch, module, name):
    calls, function = [], getattr(module, name)

    def counting(*arguments, **options):
        calls.append(arguments)
        return function(*arguments, **options)

    monkeypatch.setattr(module, name, counting)
    return calls


@pytest.fixture
def retrained(model, tmp_path, monkeypatch):
    """A model that chooses every label, replaced by one that chooses none as soon as it is open."""
    folder = shutil.copytree(model / "model", tmp_path / "model")
    weights, labels = runs.weights(model), len(saved.read(str(model)).card.labels)
    later = {name: value + 1 for name, value in weights.items()}
    (folder / saved.WEIGHTS).write_bytes(weights_file(weights, {"thresholds": [0] * labels}))
    (tmp_path / "later").write_bytes(weights_file(later, {"thresholds": [1] * labels}))
    safe_open = safetensors.safe_open

    def open_then_replace(*arguments, **options):
        file = safe_open(*arguments, **options)
        if (tmp_path / "later").exists():
            (tmp_path / "later").replace(folder / saved.WEIGHTS)
        return file

    monkeypatch.setattr(safetensors, "safe_open", open_then_replace)
    return folder


def test_weights_and_thresholds_come_from_one_save(retrained, predicted, tmp_path):
    found = trainer.load(retrained).predict(TEXTS[:3])
    assert not (tmp_path / "later").exists()
    np.testing.assert_allclose(scores(found), scores(predicted["multilabel-cls"][:3]), atol=1e-5)
    assert all(record["labels"] == list(record["scores"]) for record in found)


def test_an_export_holds_one_save(retrained, model, tmp_path):
    export(retrained, "huggingface", tmp_path / "out")
    assert not (tmp_path / "later").exists()
    assert set(json.loads((tmp_path / "out/export.json").read_text())["thresholds"]) == {0}
    exported = safetensors.numpy.load_file(tmp_path / "out" / saved.WEIGHTS)
    np.testing.assert_equal(exported, runs.weights(model))


def test_the_model_is_located_once_and_the_data_parsed_once(model, tmp_path, monkeypatch):
    located, parsed = (
        counted(monkeypatch, hub, "locate"),
        counted(monkeypatch, rows, "rows_of"),  # The check of the columns reads only a sample.
    )
    data = runs.write_rows(tmp_path / "in", [{"text": "late"}])
    runs.here("predict", "--model", model, "--data", data, "--output", tmp_path / "out")
    assert (len(located), len(parsed)) == (1, 1)


def test_many_rows_wait_in_a_temporary_file(model, predicted, tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "_IN_MEMORY", 100)
    monkeypatch.setattr(forward, "ROWS_AT_ONCE", 4)
    found = commanded("predict", model, tmp_path)
    np.testing.assert_allclose(scores(found), scores(predicted["multilabel-cls"]), atol=1e-5)

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "gone"))
    flags = ("--model", model, "--data", tmp_path / "in.jsonl", "--output", tmp_path / "new")
    assert "set TMPDIR" in runs.here("predict", *flags, status=1)
    assert not (tmp_path / "new").exists()


def test_dropping_a_model_frees_its_session_without_waiting_for_the_collector(model):
    loaded = trainer.load(model)
    loaded.predict(TEXTS[:2])
    session = weakref.ref(loaded._predictor._session._session)
    gc.disable()
    try:
        del loaded
        assert session() is None
    finally:
        gc.enable()


def test_dropping_a_model_frees_its_graph_and_tokenizer(model):
    loaded = trainer.load(model)
    loaded.predict(TEXTS[:2])
    loaded.embed(TEXTS[:2])
    predictor = loaded._predictor
    parts = [*map(weakref.ref, (predictor._session.graph, predictor.model.pretrained.vocabulary))]
    del loaded, predictor
    gc.collect()
    assert [part() for part in parts] == [None, None]


def test_equal_weights_are_saved_as_equal_bytes(tmp_path):
    weights = {"tagger.词性.weight": np.ones((2, 3), "f4"), "bias": np.arange(3, dtype="f4")}
    chosen = {"step": 3, "thresholds": [0.25]}
    (data,) = {weights_file(weights, chosen) for _ in range(30)}
    (tmp_path / "file").write_bytes(data)
    np.testing.assert_equal(safetensors.numpy.load_file(tmp_path / "file"), weights)
    with safetensors.safe_open(tmp_path / "file", "numpy") as file:
        assert file.metadata() == {"format": "pt", "trainer": json.dumps(chosen)}


def test_the_heads_of_a_model_check_the_kernels_once(model, monkeypatch):
    checks, loaded = counted(monkeypatch, kernel_check, "require"), trainer.load(model)
    loaded.predict(TEXTS[:2])
    loaded.embed(TEXTS[:2])
    loaded.embed(TEXTS[:2], pooling="max")
    assert len(checks) == 1


def test_label_numbers_are_not_guessed_for_a_model_of_names(models, tmp_path):
    model = models["classify-mean"]
    names = saved.read(str(model)).card.labels[::-1]
    (tmp_path / "names").write_text("\n".join(names))
    numbered = [{"text": row["text"], "label": n % 3} for n, row in enumerate(runs.ROWS[:12])]
    named = [row | {"label": names[row["label"]]} for row in numbered]

    def evaluate(rows, *flags, status=0):
        data = runs.write_rows(tmp_path / "in.jsonl", rows)
        with contextlib.redirect_stdout(io.StringIO()) as out:
            said = runs.here("evaluate", "--model", model, "--data", data, *flags, status=status)
        return said if status else json.loads(out.getvalue())

    assert "line 1: its labels are numbers" in evaluate(numbered, status=2)
    assert evaluate(numbered, "--json", "--labels", tmp_path / "names") == evaluate(named, "--json")
