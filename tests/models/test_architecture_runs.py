"""Whole runs of each architecture: training, resuming on two ranks, and the exports."""

import json
import shutil

import numpy as np
import onnx
import pytest
import safetensors.numpy
import torch
import transformers

from tests import runs, support
from tests.models import tiny
from tests.serving.models import PLAIN, export, scores
from tests.text.made_up import write_sentencepiece

TEXTS = [*PLAIN, " ".join(PLAIN)]
LABELS = sorted({label for row in runs.ROWS for label in row["labels"]})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("architectures")
    for model_type in ("electra", "mpnet", "modernbert", "deberta-v2", "albert"):
        tiny.write(folder / model_type, model_type)
    runs.write_rows(folder / "train.jsonl", runs.ROWS[:40])
    runs.write_rows(folder / "texts.jsonl", [{"text": text} for text in TEXTS])
    return folder


def training(folder, model, *more):
    given = "--model", folder / model, "--train", folder / "train.jsonl", "--dev-fraction", 0
    return *given, "--batch-size", 8, "--learning-rate", 1e-3, "--log-every", 1, *more


def in_transformers(exported):
    """The model, of which no weight may be missing, and its inputs for TEXTS."""
    kind = getattr(transformers, transformers.AutoConfig.from_pretrained(exported).architectures[0])
    model, loading = kind.from_pretrained(exported, output_loading_info=True)
    assert not loading["missing_keys"]
    assert not loading["unexpected_keys"]
    tokenizer = transformers.AutoTokenizer.from_pretrained(exported)
    return model, tokenizer(TEXTS, padding=True, return_tensors="pt")


@pytest.mark.parametrize("model_type", tiny.TYPES)
def test_exports_equal_predict(folder, tmp_path, model_type):
    """`export` fails unless the graph that it wrote gives the scores of `predict`."""
    run, output = tmp_path / "run", tmp_path / "predicted.jsonl"
    layers = 2 if model_type == "modernbert" else 1
    head = {"id2label": dict(enumerate(LABELS)), "problem_type": "multi_label_classification"}
    tiny.write(tmp_path / "tuned", model_type, "sequence_classifier", **head)
    flags = "--max-steps", 1, "--layers", layers, "--output", run
    assert "New weights" not in runs.here(*training(folder, tmp_path / "tuned", *flags))
    runs.here("predict", "--model", run, "--data", folder / "texts.jsonl", "--output", output)
    has_own_ops = model_type in ("mpnet", "modernbert", "deberta-v2", "albert")
    for form in ("huggingface", "pb", *["onnx"] * has_own_ops):
        export(run, form, tmp_path / form)

    model, inputs = in_transformers(tmp_path / "huggingface")
    with torch.no_grad():
        expected = model(**inputs).logits.sigmoid()
    assert expected.std(0).mean() > 2e-3  # The text matters far more than the tolerance.
    np.testing.assert_allclose(scores(runs.lines(output)), expected, atol=1e-4)


def test_a_run_resumes_on_two_ranks(folder, tmp_path):
    assert_resumes_on_two_ranks(folder, tmp_path, "modernbert", "--no-xla")


def assert_resumes_on_two_ranks(folder, tmp_path, model_type, step):
    flags = training(folder, model_type, "--max-steps", 6, "--checkpoint-every", 3)
    flags += "--dropout", 0.1, "--layers", 2
    alone, resumed = tmp_path / "alone", tmp_path / "resumed"
    runs.here(*flags, "--output", alone)
    runs.rewind(shutil.copytree(alone, resumed), 3)
    done = support.trainer(*flags, step, "--output", resumed, ranks=2)
    assert "Resuming from the checkpoint of step 3" in done.stderr
    np.testing.assert_allclose(runs.losses(resumed), runs.losses(alone), atol=1e-4, rtol=0)
    first, second = runs.summary(resumed)["weights_sha256"]
    assert first == second


@pytest.mark.parametrize(
    ("model_type", "trained"),
    [
        ("electra", ("electra.encoder.layer.1.", "generator_")),
        ("mpnet", ("mpnet.encoder.layer.1.", "lm_head.")),
        ("modernbert", ("model.layers.1.", "model.final_norm.", "head.", "decoder.")),
        ("deberta-v2", ("deberta.encoder.layer.1.", "cls.predictions.")),
    ],
)
def test_masked_words_with_a_frozen_layer(folder, tmp_path, model_type, trained):
    flags = "--task", "mlm", "--layers", 2, "--freeze-layers", 1, "--max-steps", 1
    said = runs.here(*training(folder, model_type, *flags, "--output", tmp_path))
    assert "a new one is created" not in said
    before = safetensors.numpy.load_file(folder / model_type / "model.safetensors")
    for name, after in runs.weights(tmp_path).items():
        if not name.endswith((".key.bias", ".k.bias")):  # The softmax cancels these.
            assert (after != before[name]).any() == name.startswith(trained), name
    in_transformers(tmp_path / "model")


@pytest.mark.parametrize(("frozen", "layers"), [(0, ("albert.encoder.albert_layer",)), (3, ())])
def test_alberts_shared_layer_is_trained_or_frozen_whole(folder, tmp_path, frozen, layers):
    """A compiled run, whose biases and norms share variables, against a plain one."""
    flags = "--task", "mlm", "--freeze-layers", frozen, "--layer-decay", 0.8, "--max-steps", 2
    for step in ("--xla", "--no-xla"):
        runs.here(*training(folder, "albert", *flags, step, "--output", tmp_path / step))
    before = safetensors.numpy.load_file(folder / "albert" / "model.safetensors")
    plain = runs.weights(tmp_path / "--no-xla")
    for name, after in runs.weights(tmp_path / "--xla").items():
        if not name.endswith(".key.bias"):
            assert (after != before[name]).any() == name.startswith((*layers, "predictions.")), name
            np.testing.assert_allclose(after, plain[name], atol=1e-4, err_msg=name)
    in_transformers(tmp_path / "--xla" / "model")


@pytest.mark.parametrize("int8", [(), ("--int8",)])
def test_onnx_stores_a_shared_layer_once(folder, tmp_path, int8):
    tiny.write(tmp_path / "tuned", "albert", "sequence_classifier")
    export(tmp_path / "tuned", "onnx", tmp_path / "onnx", *int8)
    graph = onnx.load(tmp_path / "onnx" / "model.onnx").graph
    inner = [(tuple(x.dims), x.data_type) for x in graph.initializer if sorted(x.dims) == [24, 40]]
    first = onnx.TensorProto.INT8 if int8 else onnx.TensorProto.FLOAT
    assert sorted(inner) == [((24, 40), first), ((40, 24), onnx.TensorProto.FLOAT)]
    assert [node.op_type for node in graph.node].count("Gelu") == 3


def test_deberta_as_microsoft_ships_it(folder, tmp_path):
    """With spm.model alone, and weights that transformers does not read, in PyTorch's format."""
    given, run = tmp_path / "deberta", tmp_path / "run"
    given.mkdir()
    size = write_sentencepiece(given, "deberta-v2", [row["text"] for row in runs.ROWS])
    encoder = tiny.reference("deberta-v2", "encoder", vocab_size=size + 100, **tiny.V3)
    (given / "config.json").write_text(json.dumps(tiny.ours(encoder)[0].to_json() | tiny.V3))
    stored = {f"deberta.{name}": value for name, value in encoder.state_dict().items()}
    stored["deberta.embeddings.position_embeddings.weight"] = torch.zeros(512, 24)
    stored["mask_predictions.classifier.weight"] = torch.zeros(1, 24)
    torch.save(stored | {"config": {}}, given / "pytorch_model.bin")
    runs.here(*training(folder, given, "--head", "cls", "--max-steps", 1, "--output", run))
    export(run, "huggingface", tmp_path / "huggingface")
    model, inputs = in_transformers(tmp_path / "huggingface")
    original = transformers.AutoTokenizer.from_pretrained(given)
    assert inputs["input_ids"].tolist() == original(TEXTS, padding=True)["input_ids"]
    with torch.no_grad():
        expected = model(**inputs).logits.sigmoid()
    for precision, tolerance in (("fp32", 1e-4), ("int8", 1e-2)):
        flags = "--data", folder / "texts.jsonl", "--output", tmp_path / precision
        runs.here("predict", "--model", run, "--precision", precision, *flags)
        found = scores(runs.lines(tmp_path / precision))
        np.testing.assert_allclose(found, expected, atol=tolerance)


def test_an_untied_masked_word_head_is_refused(folder, tmp_path):
    tiny.write(folder / "untied", "roberta", tie_word_embeddings=False)
    flags = training(folder, "untied", "--task", "mlm", "--output", tmp_path)
    assert "has tie_word_embeddings false" in runs.here(*flags, status=2)
