"""WordPiece, BPE and Unigram give the ids of transformers, however their files are laid out."""

import json
import random
import unicodedata

import numpy as np
import pytest
import tokenizers
from transformers import AutoTokenizer

from tests.text import made_up
from tests.text.made_up import MIXED
from tests.text.test_tokenizer import sequences
from trainer.data.rows import Row
from trainer.errors import UsageError
from trainer.tasks.tag.tagging import Sentence
from trainer.tasks.tag.tokenizer import SentenceTokenizer
from trainer.text import files
from trainer.text import tokenizer as tokenizer_module
from trainer.text.tokenizer import Tokenizer
from trainer.text.word_starts import WordStarts

SPACED = ("roberta", "xlm-roberta", "modernbert")


def assert_same_ids(vocabulary, reference):
    for texts in ([MIXED], [MIXED[:4], MIXED[:-5:-1]]):
        expected = reference(*texts, truncation=True, max_length=100, return_token_type_ids=True)
        tokens = Tokenizer(vocabulary, 100).encode(*texts)
        assert sequences(tokens) == expected["input_ids"]
        assert sequences(tokens, "types") == expected["token_type_ids"]


def write(folder, name, content):
    (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))


def older_layout(folder, model_type):
    """The vocabulary's own files, and no tokenizer.json or tokenizer_config.json."""
    made = made_up.tokenizer(model_type)
    made.backend_tokenizer.model.save(str(folder))
    write(folder, "config.json", {"model_type": model_type})
    return len(made)


@pytest.mark.parametrize("model_type", made_up.TYPES)
def test_ids_equal_transformers_before_and_after_saving(tmp_path, model_type):
    made = made_up.tokenizer(model_type)
    made.add_tokens(["covid-19"])
    made.add_special_tokens({"extra_special_tokens": ["<e1>"]})
    vocabulary = made_up.read(made_up.save(tmp_path, model_type, made))
    reference = AutoTokenizer.from_pretrained(tmp_path)
    assert_same_ids(vocabulary, reference)
    assert (vocabulary.pad_id, vocabulary.mask_id) == (made.pad_token_id, made.mask_token_id)

    for name, data in files.for_model(vocabulary, 100).items():
        (tmp_path / name).write_bytes(data)
    assert_same_ids(made_up.read(tmp_path), reference)
    assert_same_ids(vocabulary, AutoTokenizer.from_pretrained(tmp_path))
    served = tokenizers.Tokenizer.from_buffer(files.for_server(vocabulary, 100))
    decomposed = [served.encode(unicodedata.normalize("NFD", text)).ids for text in MIXED]
    assert decomposed == sequences(Tokenizer(vocabulary, 100).encode(MIXED))


@pytest.mark.parametrize("model_type", ["bert", "mpnet", "roberta"])
@pytest.mark.parametrize("listed", ["nowhere", "added_tokens", "config", "special_tokens_map"])
def test_a_folder_without_tokenizer_json(tmp_path, model_type, listed):
    size = older_layout(tmp_path, model_type)
    config = {"do_lower_case": True, "add_prefix_space": listed == "config"}
    if listed == "added_tokens":
        write(tmp_path, "added_tokens.json", {"<e1>": size + 1, "covid-19": size})
    if listed in ("added_tokens", "special_tokens_map"):
        write(tmp_path, "special_tokens_map.json", {"additional_special_tokens": ["<e1>"]})
    if listed == "config":
        token = {"content": "<e1>", "special": True, "lstrip": True, "normalized": False}
        config["added_tokens_decoder"] = {size: token}
    write(tmp_path, "tokenizer_config.json", config)
    vocabulary = made_up.read(tmp_path)
    assert_same_ids(vocabulary, AutoTokenizer.from_pretrained(tmp_path))
    assert (vocabulary.pieces[-1] == "<e1>") == (listed != "nowhere")
    assert vocabulary.is_special[-1] == (listed != "nowhere")
    assert made_up.offsets(Tokenizer(vocabulary, 9), ["the"])[1, 0] == 0


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("tokenizer_config.json", {"word_tokenizer_type": "mecab"}, "needs MeCab"),
        ("config.json", {"tokenizer_class": "BertJapaneseTokenizer"}, "BertJapanese.*MeCab"),
        ("tokenizer_config.json", {"auto_map": {"AutoTokenizer": ["a.B", None]}}, "auto_map"),
        ("tokenizer_config.json", {"tokenizer_class": "XLMRobertaTokenizer"}, "SentencePiece"),
        ("tokenizer_config.json", {"tokenizer_class": "OddTokenizer"}, "cannot run OddTokenizer"),
        ("tokenizer_config.json", {"tokenizer_class": "RobertaTokenizer"}, "no vocab.json and"),
        ("added_tokens.json", {"covid-19": 999}, "'covid-19' the id 999"),
        ("tokenizer_config.json", {"added_tokens_decoder": [3]}, "special tokens is damaged"),
    ],
)
def test_a_tokenizer_that_cannot_be_followed_is_refused_by_name(tmp_path, name, content, cause):
    older_layout(tmp_path, "bert")
    write(tmp_path, name, content)
    with pytest.raises(UsageError, match=cause):
        made_up.read(tmp_path)


@pytest.fixture(scope="module", params=SPACED)
def spaced(request, tmp_path_factory):
    """A tokenizer in whose tokens spaces count."""
    return made_up.read(made_up.save(tmp_path_factory.mktemp("spaced"), request.param))


def test_tagged_words_have_the_ids_of_running_text(spaced):
    words = ["the", "fox", "unbelievably", ",", "离婚", "Привет"]
    tokens = SentenceTokenizer(spaced, 64, None).encode_rows(
        [Row("", extra=Sentence(words, {}, {}))]
    )
    assert tokens.ids.tolist() == spaced.backend.encode(" " + " ".join(words)).ids
    served = tokenizers.Tokenizer.from_buffer(files.for_server(spaced.for_words, 64))
    encoded = served.encode(words, is_pretokenized=True)
    assert encoded.ids == tokens.ids.tolist()
    assert tokens.words.places.tolist() == [encoded.word_ids.index(at) for at in range(len(words))]


def test_whole_words_are_found_and_offsets_leave_out_spaces(spaced):
    text = "unbelievably, the (fox) Привет 本院fox 한국어"
    tokenizer = Tokenizer(spaced, 100)
    starts, offsets = (
        WordStarts(spaced)(tokenizer.encode([text]).ids),
        made_up.offsets(tokenizer, [text]),
    )
    assert not any(" " in text[start:end] for start, end in offsets)
    words = [offsets[starts == start] for start in np.unique(starts)]
    found = dict.fromkeys((word.min(), word.max()) for word in words if word.min() < word.max())
    expected = "unbelievably , the ( fox ) Привет 本 院 fox 한국어"
    assert " ".join(text[start:end] for start, end in found) == expected


def test_a_long_text_in_segments_and_windows_has_the_same_ids(spaced, monkeypatch):
    monkeypatch.setattr(tokenizer_module, "_PORTION", 200)
    parts = ["the ", "fox, ", "  ", "\n", "离婚。", "unbelievably "]
    text = "".join(random.Random(0).choices(parts, k=400)).strip()
    library = tokenizers.Tokenizer.from_str(spaced.definition)
    library.enable_truncation(50, stride=7)
    whole = library.encode(text)
    expected = [window.ids for window in (whole, *whole.overflowing)]
    assert sequences(Tokenizer(spaced, 50, 7).encode([text])) == expected
