"""`predict` and `embed`, against transformers."""

import numpy as np
import pytest
import torch
import transformers

from tests import runs
from tests.support import TINY
from trainer.inference import forward

TEXTS = ["", "word " * 500, *(row["text"] for row in runs.ROWS[:9])]


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.setattr(forward, "ROWS_AT_ONCE", 4)
    return runs.write_rows(tmp_path / "in.jsonl", [{"text": text} for text in TEXTS])


def tokenised(model, length=128):
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    return tokenizer(TEXTS, padding=True, truncation=True, max_length=length, return_tensors="pt")


@pytest.mark.parametrize(("pooling", "layer"), [("mean", 2), ("cls", 2), ("max", 2), ("mean", 1)])
def test_vectors_equal_transformers(data, tmp_path, pooling, layer):
    out, flags = tmp_path / "out.npy", ("--pooling", pooling, "--layer", layer)
    runs.here("embed", "--model", TINY, "--data", data, "--output", out, *flags)
    inputs = tokenised(TINY, 512)
    with torch.no_grad():
        model = transformers.BertModel.from_pretrained(TINY)
        states = model(**inputs, output_hidden_states=True).hidden_states[layer].numpy()
    rows = [
        row[:length] for row, length in zip(states, inputs["attention_mask"].sum(1), strict=True)
    ]
    pool = {"mean": lambda x: x.mean(0), "cls": lambda x: x[0], "max": lambda x: x.max(0)}[pooling]
    assert np.load(out).dtype == np.float32
    np.testing.assert_allclose(np.load(out), [pool(row) for row in rows], atol=1e-4)


def test_predictions_equal_transformers_on_the_saved_model(small_inputs, data, tmp_path):
    rows = [
        {"text": row["text"], "label": row["labels"][0]} for row in runs.ROWS[:40] if row["labels"]
    ]
    train = ("--train", runs.write_rows(tmp_path / "train.jsonl", rows), "--learning-rate", 0.01)
    train += ("--head", "cls")
    runs.here(
        "--task", "classify", "--model", small_inputs / "bert", *train, "--output", tmp_path / "run"
    )
    saved, out = tmp_path / "run/model", tmp_path / "out.jsonl"
    runs.here("predict", "--model", saved, "--data", data, "--output", out)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(saved)
    expected = model(**tokenised(saved)).logits.softmax(1).detach().numpy()
    for line, row in zip(runs.lines(out), expected, strict=True):
        assert line["label"] == model.config.id2label[row.argmax()]
        assert list(line["scores"].values()) == pytest.approx(row, abs=1e-5)


def test_refusals_leave_files_as_they_were(small_inputs, data, tmp_path):
    model, before = small_inputs / "bert", runs.files(tmp_path)
    flags = ("--model", model, "--data", data, "--output")
    assert "was not trained here" in runs.here("predict", *flags, tmp_path / "out", status=2)
    assert "being read as --data" in runs.here("embed", *flags, data, status=2)
    assert "2 layers" in runs.here("embed", *flags, tmp_path / "out", "--layer", 3, status=2)
    assert runs.files(tmp_path) == before
