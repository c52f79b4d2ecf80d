"""Folders of sentence-transformers give the vectors that the library gives."""

import json
import shutil

import numpy as np
import pytest
import tokenizers
import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

import trainer
from tests import runs
from tests.models import tiny
from tests.text import made_up
from trainer.errors import UsageError
from trainer.inference.onnx import runtime
from trainer.models import embedding
from trainer.models.pretrained import describe
from trainer.tasks.signature import padded

TEXTS = [*made_up.SENTENCES, "fox", "THE Fox " * 40]
PROMPTS = {"query": "the fox: ", "document": "dog "}


def save(folder, model_type, *after, **options):
    """A model of the library on a random encoder, and with its own kind of tokenizer."""
    tokenizer = made_up.tokenizer(model_type)
    encoder = tiny.reference(model_type, "encoder", vocab_size=len(tokenizer))
    for part in (tokenizer, encoder):
        part.save_pretrained(folder / "encoder")
    first = modules.Transformer(str(folder / "encoder"), max_seq_length=70)
    SentenceTransformer(modules=[first, *after], device="cpu", **options).save(
        str(folder / "model"), create_model_card=False
    )
    return folder / "model"


def library(folder, **options):
    return SentenceTransformer(str(folder), device="cpu").encode(TEXTS, **options)


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def embedded(model, folder, *flags, status=0):
    data = runs.write_rows(folder / "data.jsonl", [{"text": text} for text in TEXTS])
    out = folder / "out.npy"
    said = runs.here(
        "embed",
        "--model",
        model,
        "--data",
        data,
        "--output",
        out,
        "--overwrite",
        *flags,
        status=status,
    )
    return said, None if status else np.load(out)


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    """Every pooling, two dense layers, normalising and prompts."""
    torch.manual_seed(0)
    return save(
        tmp_path_factory.mktemp("full"),
        "roberta",
        modules.Pooling(24, embedding.POOLINGS[::-1]),
        modules.Dense(6 * 24, 16),
        modules.Dropout(),
        modules.Dense(16, 12, bias=False, activation_function=torch.nn.GELU()),
        modules.Normalize(),
        prompts=dict(PROMPTS),
        default_prompt_name="document",
    )


@pytest.fixture
def copy(full, tmp_path):
    return shutil.copytree(full, tmp_path / "copy")


def test_the_command_gives_the_models_own_vectors_and_says_so(full, tmp_path):
    said, found = embedded(full, tmp_path)
    np.testing.assert_allclose(found, library(full), atol=1e-5)
    assert "dense to 16 (tanh), dense to 12 (gelu), normalised; up to 70 tokens" in said
    assert "prompt 'dog '" in said
    said, _ = embedded(full, tmp_path, "--prompt", "question", status=2)
    assert "no prompt named 'question'. Its prompts are document, query" in said


@pytest.mark.parametrize("flags", [(), ("--xla",)])
def test_each_pooling_can_leave_out_the_prompt(tmp_path, flags):
    pooling = modules.Pooling(24, embedding.POOLINGS, include_prompt=False)
    folder = save(tmp_path, "xlm-roberta", pooling, prompts=dict(PROMPTS))
    said, found = embedded(folder, tmp_path, "--prompt", "query", *flags)
    np.testing.assert_allclose(found, library(folder, prompt_name="query"), atol=1e-4)
    assert "not pooled" in said


def test_python_gives_them_too_and_a_named_pooling_is_plain(full, capsys):
    model = trainer.load(full, device="cpu")
    for prompt in (None, "query", None):
        expected = library(full, prompt_name=prompt)
        np.testing.assert_allclose(model.embed(TEXTS, prompt=prompt), expected, atol=1e-5)
    assert capsys.readouterr().err.count("The model's own vectors") == 2
    assert model.embed([]).shape == (0, 12)
    plain = trainer.load(full.parent / "encoder", device="cpu").embed(TEXTS)
    np.testing.assert_array_equal(model.embed(TEXTS, pooling="mean"), plain)
    with pytest.raises(UsageError, match="give no pooling"):
        model.embed(TEXTS, pooling="mean", prompt="query")


def test_the_older_layout_and_its_exports(copy, tmp_path):
    listed = json.loads((copy / "modules.json").read_text())
    (copy / "0_Transformer").mkdir()
    for path in [*copy.glob("tok*"), copy / "config.json", copy / "model.safetensors"]:
        path.rename(copy / "0_Transformer" / path.name)
    (copy / "sentence_bert_config.json").unlink()
    own = {"max_seq_length": 20, "do_lower_case": True}
    (copy / "0_Transformer/sentence_roberta_config.json").write_text(json.dumps(own))
    listed[0]["path"] = "0_Transformer"
    for each in listed:
        each["type"] = "sentence_transformers.models." + each["type"].rpartition(".")[2]
    (copy / "modules.json").write_text(json.dumps(listed))
    modes = ["lasttoken", "max_tokens", "cls_token", "mean_tokens", "weightedmean_tokens"]
    keys = {f"pooling_mode_{mode}": True for mode in (*modes, "mean_sqrt_len_tokens")}
    (copy / "1_Pooling/config.json").write_text(json.dumps({"word_embedding_dimension": 24} | keys))
    edit(copy / "config_sentence_transformers.json", truncate_dim=8)
    said, found = embedded(copy, tmp_path)
    np.testing.assert_allclose(found, library(copy), atol=1e-5)
    assert "lower-cased, cls + max" in said

    runs.here("export", "--model", copy, "--format", "onnx", "--output", tmp_path / "onnx")
    tokenizer = tokenizers.Tokenizer.from_file(str(tmp_path / "onnx/tokenizer.json"))
    inputs = padded(tokenizer.encode_batch([PROMPTS["document"] + text.strip() for text in TEXTS]))
    [served] = runtime.session(tmp_path / "onnx/model.onnx", 1).run(["embeddings"], inputs)
    np.testing.assert_allclose(served, found, atol=1e-5)
    again = tmp_path / "again"
    runs.here("export", "--model", copy, "--format", "sentence-transformers", "--output", again)
    np.testing.assert_allclose(library(again), found, atol=1e-5)


@pytest.mark.parametrize(
    ("file", "old", "new", "cause"),
    [
        ("modules.json", '.Dropout"', '.LayerNorm"', "the module LayerNorm"),
        ("modules.json", '"sentence_transformers.', '"custom.', "the module custom.base"),
        ("modules.json", '.Dropout"', '.Normalize"', "only in the order"),
        ("modules.json", "1_Pooling", "1_Gone", "1_Gone/config.json is missing"),
        ("modules.json", "[", "", "modules.json is damaged"),
        ("1_Pooling/config.json", '"max"', '"median"', "the pooling median"),
        ("2_Dense/config.json", "Tanh", "Softplus", "Softplus"),
        ("2_Dense/config.json", "{", '{"use_residual": true,', "use_residual"),
        ("2_Dense/config.json", "144", "24", "takes vectors of 24"),
    ],
)
def test_what_cannot_be_computed_is_refused_by_name(copy, file, old, new, cause):
    (copy / file).write_text((copy / file).read_text().replace(old, new))
    model = describe(str(copy))
    with pytest.raises(UsageError, match=cause):
        _ = model.recipe


def test_such_a_folder_still_gives_a_named_pooling(copy, tmp_path):
    (copy / "2_Dense/model.safetensors").unlink()
    said, _ = embedded(copy, tmp_path, status=2)
    assert "2_Dense has no weights" in said
    assert "give --pooling" in said
    assert embedded(copy, tmp_path, "--pooling", "cls")[1].shape == (len(TEXTS), 24)


def test_a_classifier_trained_from_one_gives_the_mean_of_its_own_column(full, tmp_path):
    rows = [{"note": "x", "body": text, "label": n % 2} for n, text in enumerate(TEXTS)]
    data, run = runs.write_rows(tmp_path / "train.jsonl", rows), tmp_path / "run"
    flags = ("--task", "classify", "--text-column", "body", "--max-steps", 1, "--dev-fraction", 0)
    said = runs.here("--model", full, "--train", data, "--output", run, *flags)
    assert "are not used in this task" in said
    said, found = embedded(run, tmp_path)
    assert "own vectors" not in said
    rows = [{"text": "not this column", "body": text} for text in TEXTS]
    data, out = runs.write_rows(tmp_path / "new.jsonl", rows), tmp_path / "mean.npy"
    runs.here("embed", "--model", run, "--data", data, "--output", out, "--pooling", "mean")
    np.testing.assert_array_equal(np.load(out), found)
