"""Training, prediction and exports agree on the ids, also in runs that version 1 began."""

import json
import shutil
import unicodedata
from pathlib import Path

import numpy as np
import pytest
import tokenizers
from transformers import AutoTokenizer

import trainer
from tests import runs
from tests.models import tiny
from tests.text import made_up
from trainer.models.pretrained import describe

RELEASED = Path(__file__).parents[1] / "released" / "format-1"


@pytest.fixture
def released(tmp_path, monkeypatch):
    """A run of version 1 at step 4, whose model's `tokenizer.json` gives other ids."""
    monkeypatch.chdir(shutil.copytree(RELEASED, tmp_path / "copy"))
    backend = describe("bert").vocabulary.backend
    backend.normalizer = tokenizers.normalizers.Replace("e", "a")
    backend.save("bert/tokenizer.json")
    assert describe("bert").vocabulary != describe("bert", pieces_only=True).vocabulary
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
    runs.here("--config", "job.yaml", "--overwrite", "--max-unknown", 1)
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


def test_a_run_of_version_1_resumes_though_new_ones_refuse_its_tokenizer(released):
    Path("bert/tokenizer_config.json").write_text('{"word_tokenizer_type": "mecab"}')
    assert "needs MeCab" in runs.here("--config", "job.yaml", "--output", "new", status=2)
    assert "Resuming from the checkpoint of step 4" in runs.here("--config", "job.yaml")
    assert fingerprints(Path("run")) == fingerprints(RELEASED / "run")


@pytest.mark.parametrize("model_type", ["roberta", "xlm-roberta"])
def test_a_taggers_export_gives_words_their_leading_space(tmp_path, model_type):
    made = made_up.tokenizer(model_type)
    made.add_tokens(["covid-19"])
    base, run, export = tmp_path / "base", tmp_path / "run", tmp_path / "export"
    for part in (made, tiny.reference(model_type, "encoder", vocab_size=len(made))):
        part.save_pretrained(base)
    words = ["the", "fox", "covid-19", "unbelievably", "离婚"]
    rows = [{"tokens": words, "tags": ["O", "B-X", "B-Y", "O", "B-X"]}]
    data = runs.write_rows(tmp_path / "train.jsonl", rows)
    flags = ("--task", "tag", "--max-steps", 1, "--dev-fraction", 0, "--output", run)
    runs.here("--model", base, "--train", data, *flags)
    runs.here("export", "--model", run, "--format", "huggingface", "--lossy", "--output", export)
    reference = AutoTokenizer.from_pretrained(base, add_prefix_space=True)
    expected = reference(words, is_split_into_words=True)["input_ids"]
    for folder in (run / "model", export):
        found = AutoTokenizer.from_pretrained(folder)(words, is_split_into_words=True)
        assert found["input_ids"] == expected
        assert "token_type_ids" not in found
        assert not (folder / "vocab.txt").exists()
