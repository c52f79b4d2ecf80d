"""Each kind of model folder loads whole, or is refused with what is wrong."""

import json
import shutil

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch
import transformers

from tests.support import CHINESE, TINY, shared
from trainer.errors import UsageError
from trainer.machine.quiet import tf
from trainer.models import hub, pretrained, weights


def load(folder):
    return weights.load(hub.locate(str(folder)), pretrained.describe(str(folder)).config)


@pytest.fixture(scope="module")
def tiny():
    return load(TINY)


@pytest.fixture
def folder(tmp_path):
    """BERT-Tiny's folder, without its weights."""
    for name in ("config.json", "vocab.txt"):
        shutil.copy(hub.folder(TINY, weights=False) / name, tmp_path)
    return tmp_path


def test_casing():
    assert pretrained.describe(TINY).vocabulary.lowercase
    assert not pretrained.describe(TINY, lowercase=False).vocabulary.lowercase
    assert not pretrained.describe(CHINESE).vocabulary.lowercase, "as its tokenizer config says"
    google = pretrained.describe(str(shared("tf1-checkpoints/chinese-base-index-only")))
    assert google.vocabulary.lowercase, "as Google trained it"
    assert google.vocabulary.pieces == pretrained.describe(CHINESE).vocabulary.pieces


def test_a_vocabulary_with_capitals_is_cased(folder):
    (folder / "vocab.txt").write_bytes(b"[UNK]\r\n[CLS]\r\n[SEP]\r\nthe\r\nThe\r\n")
    vocabulary = pretrained.describe(str(folder)).vocabulary
    assert (vocabulary.lowercase, vocabulary.pieces[-1]) == (False, "The")


def test_googles_own_checkpoint():
    toy = shared("tf1-checkpoints/toy")
    loaded, reader = load(toy), tf.train.load_checkpoint(str(toy / "bert_model.ckpt"))
    for ours, theirs in (
        ("bert.encoder.layer.1.attention.self.key.weight", "layer_1/attention/self/key/kernel"),
        ("bert.encoder.layer.0.output.LayerNorm.bias", "layer_0/output/LayerNorm/beta"),
    ):
        np.testing.assert_array_equal(loaded[ours], reader.get_tensor(f"bert/encoder/{theirs}").T)
    assert "bert.pooler.dense.weight" in loaded
    assert not [name for name in loaded if "adam" in name]


def test_a_checkpoint_without_its_data_file():
    with pytest.raises(UsageError, match=r"bert_model\.ckpt\.data-00000-of-00001, is missing"):
        load(shared("tf1-checkpoints/chinese-base-index-only"))


def test_pytorch_file_in_bf16_with_old_names_and_no_prefix(folder, tiny):
    old = {
        name.removeprefix("bert.").replace("LayerNorm.weight", "LayerNorm.gamma"): torch.tensor(
            value
        )
        for name, value in tiny.items()
    }
    torch.save(
        {name: value.bfloat16() for name, value in old.items()}, folder / "pytorch_model.bin"
    )
    loaded = load(folder)
    assert loaded.keys() == tiny.keys()
    for name, value in tiny.items():
        np.testing.assert_allclose(loaded[name], value, rtol=2**-8)


def test_code_in_a_pytorch_file_is_not_run(folder):
    class Payload:
        def __reduce__(self):
            return open, (str(folder / "ran"), "w")

    torch.save({"weight": Payload()}, folder / "pytorch_model.bin")
    with pytest.raises(UsageError, match="runs no code"):
        load(folder)
    assert not (folder / "ran").exists()


def test_missing_and_misshapen_weights_are_listed(folder, tiny):
    gone, bent = (f"bert.encoder.layer.1.output.dense.{part}" for part in ("weight", "bias"))
    damaged = {name: value for name, value in tiny.items() if name != gone} | {bent: tiny[bent][:5]}
    safetensors.numpy.save_file(damaged, folder / "model.safetensors")
    with pytest.raises(UsageError) as error:
        load(folder)
    assert f"{gone} is missing" in str(error.value)
    assert f"{bent} has shape [5], not [128]" in str(error.value)
    assert weights.load(hub.locate(str(folder)), pretrained.describe(TINY).config.first_layers(1))


def test_a_cut_file(folder, tiny):
    (folder / "model.safetensors").write_bytes(safetensors.numpy.save(tiny)[:100_000])
    with pytest.raises(UsageError, match=r"cannot read .*model\.safetensors"):
        load(folder)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "deberta"}, "model_type 'deberta', and the trainer runs only 'bert' or"),
        ({"position_embedding_type": "relative_key"}, "relative_key"),
        ({"hidden_size": None}, "hidden_size is missing"),
        ({"vocab_size": 10}, "from different models"),
        ({"quantization_config": {"quant_method": "bitsandbytes"}}, "quantised"),
        ({}, "has no weights"),
    ],
)
def test_refused_configs(folder, change, message):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | change))
    with pytest.raises(UsageError, match=message):
        load(folder)


def test_only_the_files_that_transformers_loads_are_read(folder, tiny):
    def check():
        theirs = transformers.BertModel.from_pretrained(folder).pooler.dense.bias
        np.testing.assert_array_equal(load(folder)["bert.pooler.dense.bias"], theirs.detach())
        return theirs[0].item()

    def save(name, mark):
        marked = tiny | {"bert.pooler.dense.bias": np.full(128, mark, "f4")}
        safetensors.numpy.save_file(marked, folder / name, {"format": "pt"})

    save("model_old.safetensors", 1)
    save("model-00001-of-00001.safetensors", 2)
    save("model-00002-of-00002.safetensors", 3)
    index = {"metadata": {}, "weight_map": dict.fromkeys(tiny, "model-00001-of-00001.safetensors")}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    assert check() == 2
    save("model.safetensors", 4)
    assert check() == 4
    config = json.loads((folder / "config.json").read_text())
    named = config | {"transformers_weights": "model_old.safetensors"}
    (folder / "config.json").write_text(json.dumps(named))
    assert check() == 1


def test_an_index_cannot_name_a_file_elsewhere(folder):
    index = {"weight_map": {"x": "../model.safetensors"}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    with pytest.raises(UsageError, match="outside itself"):
        load(folder)


@pytest.mark.parametrize("kind", [torch.int8, torch.float8_e4m3fn])
@pytest.mark.parametrize("file", ["model.safetensors", "pytorch_model.bin"])
def test_quantised_weights_are_refused(folder, tiny, file, kind):
    state = {name: torch.tensor(value) for name, value in tiny.items()}
    name = "bert.encoder.layer.0.output.dense.weight"
    state[name] = (state[name] * 127).to(kind)
    (torch.save if file.endswith(".bin") else safetensors.torch.save_file)(state, folder / file)
    with pytest.raises(UsageError, match="quantised"):
        load(folder)
