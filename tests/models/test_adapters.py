"""A LoRA adapter as `--model`, against PEFT."""

import copy
import json
import shutil

import numpy as np
import peft
import pytest
import safetensors.numpy
import torch
import transformers
from huggingface_hub import constants

import trainer
from tests import runs
from tests.models import tiny
from tests.models.hub_server import NAME
from tests.models.test_hub import server, submit  # noqa: F401
from tests.serving.models import PLAIN, export, scores
from trainer import storage
from trainer.errors import UsageError
from trainer.inference import saved
from trainer.models import hub, weights
from trainer.models.pretrained import describe

TINY = "google/bert_uncased_L-2_H-128_A-2"
HEADS = {
    "SEQ_CLS": transformers.AutoModelForSequenceClassification,
    "TOKEN_CLS": transformers.AutoModelForTokenClassification,
    "QUESTION_ANS": transformers.AutoModelForQuestionAnswering,
    "FEATURE_EXTRACTION": transformers.AutoModel,
}


def adapt(folder, base, task="SEQ_CLS", labels=3, tokens=0, **options):
    """Save an adapter whose weights have all moved from their start, and return PEFT's model."""
    torch.manual_seed(0)
    model = HEADS[task].from_pretrained(base, num_labels=labels)
    if tokens:
        model.resize_token_embeddings(model.config.vocab_size + tokens, mean_resizing=False)
    options = {"r": 4, "lora_alpha": 12, "target_modules": ["query", "value"]} | options
    model = peft.get_peft_model(model, peft.LoraConfig(task_type=task, **options))
    for parameter in model.parameters():
        parameter.data += 0.1 * parameter.requires_grad * torch.randn_like(parameter)
    model.save_pretrained(folder)
    return model.eval()


def change(folder, **options):
    path = folder / "adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | options))


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    """Saved without a head, so its weights have other names than the adapter gives them."""
    tiny.write(folder := tmp_path_factory.mktemp("base"), "bert", "encoder")
    return folder


def assert_merged(folder, model):
    found = describe(str(folder))
    config, expected = tiny.ours(model.merge_and_unload())
    assert found.config == config
    merged = weights.load(found.location, config)
    for name, value in expected.items():
        np.testing.assert_allclose(merged[name], value, atol=1e-5, err_msg=name)


@pytest.mark.filterwarnings("ignore:Setting `save_embedding_layers`", "ignore:The following alpha")
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"use_rslora": True, "target_modules": "all-linear"},
        {"rank_pattern": {"value": 2}, "alpha_pattern": {r"1\.attention.self.query": 3, "ery": 5}},
        {"use_dora": True, "target_modules": ["dense", "word_embeddings"]},
        {"bias": "all", "modules_to_save": ["pooler", "LayerNorm"]},
        {"bias": "lora_only", "lora_bias": True, "layers_to_transform": [1]},
        {"tokens": 2, "target_modules": ["key", "position_embeddings"]},
        {"task": "FEATURE_EXTRACTION"},
    ],
    ids=str,
)
def test_the_weights_are_those_that_peft_merges(base, tmp_path, options):
    assert_merged(tmp_path, adapt(tmp_path, base, **options))


@pytest.mark.parametrize(
    ("model_type", "target"),
    [("roberta", "query"), ("distilbert", "q_lin"), ("deberta-v2", "key_proj"), ("albert", "ffn")],
)
def test_other_architectures_with_their_heads(tmp_path, model_type, target):
    tiny.write(tmp_path / "base", model_type, "encoder")
    given = {"target_modules": [target], "modules_to_save": ["pooler"] * ("deberta" in model_type)}
    model = adapt(tmp_path / "lora", tmp_path / "base", **given)
    assert len(saved.read_trained(str(tmp_path / "lora")).card.labels) == 3
    assert_merged(tmp_path / "lora", model)


def test_the_task_and_the_names_of_the_labels(base, tmp_path):
    adapt(tmp_path / "qa", base, "QUESTION_ANS", 2)
    adapt(tmp_path / "regress", base, labels=1)
    tagger = adapt(tmp_path / "tag", base, "TOKEN_CLS")
    tagger.config.id2label = dict(enumerate(["O", "B-PER", "I-PER"]))
    tagger.config.save_pretrained(tmp_path / "tag")
    cards = {
        task: saved.read_trained(str(tmp_path / task)).card for task in ("qa", "regress", "tag")
    }
    assert [card.task for card in cards.values()] == list(cards)
    assert cards["tag"].labels == ("PER",)


@pytest.mark.long
def test_predictions_and_an_export_equal_pefts(base, tmp_path):
    model = adapt(tmp_path / "lora", base, use_dora=True)
    given = transformers.AutoTokenizer.from_pretrained(base)(
        PLAIN, padding=True
    ).convert_to_tensors("pt")
    with torch.no_grad():
        expected = model(**given).logits.softmax(1)
    data = runs.write_rows(tmp_path / "texts.jsonl", [{"text": text} for text in PLAIN])
    export(tmp_path / "lora", "huggingface", tmp_path / "merged")
    for name in ("lora", "merged"):
        output = tmp_path / f"{name}.jsonl"
        runs.here("predict", "--model", tmp_path / name, "--data", data, "--output", output)
        np.testing.assert_allclose(scores(runs.lines(output)), expected, atol=1e-5)


@pytest.mark.long
def test_one_that_sentence_transformers_saved(base, tmp_path):
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(str(base), device="cpu")
    model.add_adapter(peft.LoraConfig(task_type="FEATURE_EXTRACTION", init_lora_weights=False))
    model.save(str(tmp_path))
    assert not (tmp_path / "model.safetensors").exists()
    found = trainer.load(tmp_path, device="cpu").embed(PLAIN)
    np.testing.assert_allclose(found, model.encode(PLAIN), atol=1e-5)


@pytest.mark.long
def test_one_pair_of_matrices_on_a_model_from_the_hub(tmp_path):
    """With a tokenizer, but no config.json and no head."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(TINY)
    tokenizer.save_pretrained(tmp_path)
    peft.LoraConfig(task_type="SEQ_CLS", base_model_name_or_path=TINY, r=4).save_pretrained(
        tmp_path
    )
    random, module = np.random.default_rng(0), "encoder.layer.0.attention.self.query"
    a, b = (random.standard_normal(shape, np.float32) / 10 for shape in ((4, 128), (128, 4)))
    pair = {f"base_model.model.bert.{module}.lora_{k}.weight": x for k, x in (("A", a), ("B", b))}
    safetensors.numpy.save_file(pair, tmp_path / "adapter_model.safetensors")
    (data := tmp_path / "one-text.txt").write_text(PLAIN[0])
    flags = "--model", tmp_path, "--data", data, "--output", tmp_path / "out"
    assert "has no head" in runs.here("predict", *flags, status=2)
    assert f"is merged into {TINY}" in runs.here("embed", *flags)

    model = transformers.AutoModel.from_pretrained(TINY)
    with torch.no_grad():
        model.get_submodule(module).weight += 2 * torch.from_numpy(b @ a)
        expected = model(**tokenizer(PLAIN[0], return_tensors="pt")).last_hidden_state.mean(1)
    np.testing.assert_allclose(np.load(tmp_path / "out"), expected, atol=1e-5)


@pytest.mark.long
def test_a_run_resumes_after_the_base_has_moved_and_opens_without_it(
    server,  # noqa: F811
    base,
    tmp_path,
    monkeypatch,
):
    adapt(tmp_path / "lora", base)
    change(tmp_path / "lora", base_model_name_or_path=NAME)
    server.push(base)
    rows = [{"text": row["text"], "label": at % 3} for at, row in enumerate(runs.ROWS[:24])]
    data, run = runs.write_rows(tmp_path / "rows.jsonl", rows), tmp_path / "run"
    flags = "--model", tmp_path / "lora", "--train", data, "--dev-fraction", 0, "--output", run
    flags += "--max-steps", 4, "--checkpoint-every", 2, "--log-every", 1
    assert "is kept" in runs.here(*flags)
    losses = runs.losses(run)
    runs.rewind(run, 2)
    server.push(runs.write_model(tmp_path / "newer"))
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "another machine"))
    assert "Resuming from the checkpoint of step 2" in runs.here(*flags)
    np.testing.assert_allclose(runs.losses(run), losses, atol=1e-6)
    shutil.rmtree(tmp_path / "lora")
    server.commits.clear()
    runs.here("evaluate", "--model", run, "--data", data)


def test_on_the_hub(server, base, tmp_path):  # noqa: F811
    model = adapt(tmp_path / "lora", base)
    commit = server.push(tmp_path / "lora", "adapter")
    assert_merged(f"{NAME}@adapter", model)
    assert hub.locate(f"{NAME}@adapter").pinned == commit

    older = server.push(base, "older")
    server.push(runs.write_model(tmp_path / "newer"))
    change(tmp_path / "lora", base_model_name_or_path=NAME, revision="older")
    assert hub.locate(str(tmp_path / "lora")).base.commit == older
    assert "only the job will show" not in submit(tmp_path / "lora", status=0)


@pytest.mark.long
def test_in_s3(bucket, base, tmp_path):
    model = adapt(tmp_path, base)
    change(tmp_path, base_model_name_or_path=f"{bucket}/base")
    for name, folder in (("base", base), ("lora", tmp_path)):
        for file, data in runs.files(folder).items():
            storage.write_bytes(f"{bucket}/{name}/{file}", data)
    assert_merged(f"{bucket}/lora", model)


def test_a_local_base_is_not_overwritten_nor_left_behind_by_submit(base, tmp_path):
    adapt(tmp_path, base)
    assert str(base / "model.safetensors") in hub.own_files(str(tmp_path))
    assert "which the pods cannot read" in submit(tmp_path, status=2)


def test_a_merged_model_beside_its_adapter_is_not_merged_again(base, tmp_path):
    model = adapt(tmp_path, base)
    transformers.AutoTokenizer.from_pretrained(base).save_pretrained(tmp_path)
    copy.deepcopy(model).merge_and_unload().save_pretrained(tmp_path)
    change(tmp_path, base_model_name_or_path=str(tmp_path))
    assert_merged(tmp_path, model)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"peft_type": "IA3"}, "has peft_type 'IA3'.*merge_and_unload"),
        ({"init_lora_weights": "pissa"}, "has init_lora_weights 'pissa'"),
        ({"trainable_token_indices": [3]}, "has trainable_token_indices"),
        ({"from_a_later_release": 1}, "has from_a_later_release 1"),
        ({"base_model_name_or_path": None}, "has no base_model_name_or_path"),
        ({"base_model_name_or_path": "/no/such"}, "its base_model_name_or_path /no/such does not"),
        ({"r": 8}, "do not fit bert.encoder.layer.0.attention.self.query"),
        ({"use_dora": True}, "do not fit"),
        ({"lora_alpha": "12"}, "do not fit"),
    ],
    ids=str,
)
def test_refused(base, tmp_path, options, message):
    adapt(tmp_path, base)
    change(tmp_path, **options)
    with pytest.raises(UsageError, match=message):
        saved.read_snapshot(saved.read(str(tmp_path)))


def test_one_without_its_weights_is_refused(base, tmp_path):
    adapt(tmp_path, base)
    (tmp_path / "adapter_model.safetensors").unlink()
    with pytest.raises(UsageError, match=r"has no adapter_model\.safetensors"):
        describe(str(tmp_path))


@pytest.mark.parametrize(
    ("model_type", "sizes"),
    [("bert", {"num_hidden_layers": 1}), ("bert", {"hidden_size": 12}), ("roberta", {})],
)
def test_another_base_is_refused(base, tmp_path, model_type, sizes):
    adapt(tmp_path / "lora", base)
    tiny.write(tmp_path / "other", model_type, **sizes)
    change(tmp_path / "lora", base_model_name_or_path=str(tmp_path / "other"))
    with pytest.raises(UsageError, match=r"do not fit bert\.encoder\.layer\..* in .*other"):
        saved.read_snapshot(saved.read(str(tmp_path / "lora")))
