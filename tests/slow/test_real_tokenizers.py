"""Real tokenizers and sentence-transformers models, against those libraries."""

import json
import shutil

import numpy as np
import pytest
from sentence_transformers import SentenceTransformer
from transformers import AutoTokenizer

import trainer
from tests.text.made_up import MIXED
from tests.text.test_tokenizer import AWKWARD, sequences
from trainer.models.pretrained import describe
from trainer.text import files
from trainer.text.cleaning import clean
from trainer.text.tokenizer import Tokenizer

TEXTS = [clean(text) for text in (*MIXED, *AWKWARD)]


@pytest.mark.parametrize(
    "name",
    [
        "dslim/bert-base-NER",
        "distilbert/distilbert-base-uncased",
        "distilbert/distilroberta-base",
        "FacebookAI/xlm-roberta-base",
        "sentence-transformers/all-mpnet-base-v2",
        "answerdotai/ModernBERT-base",
        "albert/albert-base-v2",
    ],
)
def test_ids_equal_transformers_before_and_after_saving(name, tmp_path):
    vocabulary = describe(name).vocabulary
    for file, data in files.for_model(vocabulary, 128).items():
        (tmp_path / file).write_bytes(data)
    filled = [text for text in TEXTS if text]
    for reference in map(AutoTokenizer.from_pretrained, (name, tmp_path)):
        for texts in ([TEXTS], [filled, filled[::-1]]):
            expected = reference(*texts, truncation=True, max_length=128)["input_ids"]
            assert sequences(Tokenizer(vocabulary, 128).encode(*texts)) == expected


@pytest.mark.parametrize("model_type", ["albert", "deberta-v2"])
def test_a_real_sentencepiece_model_alone(model_type, tmp_path):
    """ALBERT's file, also under the name and with the steps of DeBERTa's."""
    name = "spiece.model" if model_type == "albert" else "spm.model"
    shutil.copy(describe("albert/albert-base-v2").location.folder / "spiece.model", tmp_path / name)
    (tmp_path / "config.json").write_text(json.dumps({"model_type": model_type}))
    (tmp_path / files.CONFIG).write_text('{"unk_token": "<unk>", "pad_token": "<pad>"}')
    vocabulary = files.read(tmp_path, {"model_type": model_type}, 30000)
    expected = AutoTokenizer.from_pretrained(tmp_path)(TEXTS, truncation=True, max_length=128)
    assert sequences(Tokenizer(vocabulary, 128).encode(TEXTS)) == expected["input_ids"]


@pytest.mark.parametrize("name", ["all-MiniLM-L6-v2", "all-mpnet-base-v2"])
def test_vectors_equal_sentence_transformers(name):
    name, texts = f"sentence-transformers/{name}", [*TEXTS, "the fox " * 300]
    expected = SentenceTransformer(name, device="cpu").encode(texts, batch_size=2)
    difference = np.abs(trainer.load(name, device="cpu").embed(texts) - expected).max()
    print(f"{name}: largest difference {difference:.1e}")
    assert difference < 1e-4
