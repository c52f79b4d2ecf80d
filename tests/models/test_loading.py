"""Each kind of model folder loads whole, or is refused with what is wrong."""

import json
import shutil

import numpy as np
import pytest
import safetensors.numpy
import torch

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
        ({}, "has no weights"),
    ],
)
def test_refused_configs(folder, change, message):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | change))
    with pytest.raises(UsageError, match=message):
        load(folder)
