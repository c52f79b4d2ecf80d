"""A model's own `tokenizer.json` is heeded, and what is written gives the trainer's ids."""

import json
import pickle
import random
import shutil
import unicodedata

import pytest
import tokenizers
import transformers

from tests.support import CHINESE, TINY
from tests.text.test_tokenizer import AWKWARD, sequences
from trainer.errors import UsageError
from trainer.models import hub
from trainer.models.pretrained import describe
from trainer.text import files, wordpiece
from trainer.text.cleaning import clean
from trainer.text.tokenizer import Tokenizer

PIECES = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "b", "B", "café", "cafe", "-", "19"]


@pytest.fixture
def folder(tmp_path):
    shutil.copy(hub.folder(TINY, weights=False) / "config.json", tmp_path)
    (tmp_path / "vocab.txt").write_text("\n".join(PIECES) + "\n")
    return tmp_path


@pytest.fixture
def own():
    """A cased tokenizer with an added token, which `vocab.txt` cannot express."""
    backend = tokenizers.Tokenizer.from_str(wordpiece.from_pieces(PIECES).definition)
    backend.add_tokens(["covid-19"])
    return backend


def spelled(vocabulary, *texts):
    tokens = Tokenizer(vocabulary, 32).encode(*([text] for text in texts))
    return " ".join(vocabulary.pieces[at] for at in tokens.ids)


def saved(backend, folder, lowercase=None):
    backend.save(str(folder / "tokenizer.json"))
    return describe(str(folder), lowercase)


def test_added_tokens_are_heeded_but_not_the_files_truncation_and_padding(folder, own):
    own.enable_truncation(3)
    own.enable_padding(length=20)
    model = pickle.loads(pickle.dumps(saved(own, folder)))
    assert spelled(model.vocabulary, "B covid-19") == "[CLS] B covid-19 [SEP]"
    plain = describe(str(folder), pieces_only=True).vocabulary
    assert spelled(plain, "B covid-19") == "[CLS] B [UNK] - 19 [SEP]"
    assert model.vocabulary.fingerprint != plain.fingerprint


@pytest.mark.parametrize("berts", [True, False])
def test_lowercase_overrules_the_file(folder, own, berts):
    if not berts:
        own.normalizer = tokenizers.normalizers.NFKC()
    lowered = saved(own, folder, lowercase=True).vocabulary
    assert (lowered.lowercase, spelled(lowered, "B")) == (True, "[CLS] b [SEP]")
    cased = saved(lowered.backend, folder, lowercase=False).vocabulary
    assert (cased.lowercase, spelled(cased, "B")) == (False, "[CLS] B [SEP]")


def test_the_config_overrules_the_file_as_in_transformers(folder, own):
    (folder / "tokenizer_config.json").write_text('{"do_lower_case": true}')
    ours = Tokenizer(saved(own, folder).vocabulary, 32).encode(["B Café covid-19"])
    theirs = transformers.BertTokenizer.from_pretrained(folder)("B Café covid-19")
    assert ours.ids.tolist() == theirs["input_ids"] == [2, 6, 9, 12, 3]


@pytest.mark.parametrize("max_length", [6, 9, 32])
def test_another_template_is_followed(folder, own, max_length):
    own.post_processor = tokenizers.processors.RobertaProcessing(("[SEP]", 3), ("[CLS]", 2))
    tokenizer = Tokenizer(saved(own, folder).vocabulary, max_length)
    rows = [("a b a b a b a", None), ("a", "b b b b b"), ("", None), ("a a a a", "b b b")]
    tokens = tokenizer.encode(*zip(*rows, strict=True))
    own.enable_truncation(max_length)
    expected = [own.encode(*row) for row in rows]
    assert sequences(tokens) == [each.ids for each in expected]
    assert sequences(tokens, "types") == [each.type_ids for each in expected]


def test_a_file_without_a_template_gets_berts(folder, own):
    own.post_processor = None
    assert spelled(saved(own, folder).vocabulary, "a", "b") == "[CLS] a [SEP] b [SEP]"


def test_a_file_that_agrees_with_vocab_txt_keeps_the_fingerprint_of_its_pieces():
    assert (hub.folder(CHINESE, weights=False) / "tokenizer.json").exists()
    model = describe(CHINESE)
    assert model.vocabulary == describe(CHINESE, pieces_only=True).vocabulary
    assert model.vocabulary.fingerprint == model.vocabulary.pieces


def test_a_model_of_version_1_reads_only_its_pieces(folder, own):
    (folder / "trainer.json").write_text('{"format_version": 1}')
    assert spelled(saved(own, folder).vocabulary, "covid-19") == "[CLS] [UNK] - 19 [SEP]"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"model": {"type": "WordLevel", "vocab": {}, "unk_token": "?!"}}, "lacks"),
        ({"normalizer": 3}, "is damaged"),
        (
            {"post_processor": {"type": "Sequence", "processors": []}},
            "a post_processor that the trainer cannot follow",
        ),
    ],
)
def test_an_unusable_file_is_refused(folder, own, change, cause):
    (folder / "tokenizer.json").write_text(json.dumps(json.loads(own.to_str()) | change))
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "PreTrainedTokenizerFast"}')
    with pytest.raises(UsageError, match=cause):
        describe(str(folder))
    (folder / "trainer.json").write_text('{"format_version": 2}')
    with pytest.raises(UsageError, match=cause):
        describe(str(folder))
    (folder / "tokenizer.json").unlink()
    with pytest.raises(UsageError, match=r"has no tokenizer\.json"):
        describe(str(folder))


@pytest.mark.parametrize("source", ["own", CHINESE, TINY])
def test_written_files_give_the_trainers_ids_for_any_text(folder, own, source):
    vocabulary = (saved(own, folder) if source == "own" else describe(source)).vocabulary
    for name, data in files.for_model(vocabulary, 24).items():
        (folder / name).write_bytes(data)
    chance = random.Random(0)
    parts = [*"aeB \t\x1c\x85\u2000\u0301\u0323\u212b\uf900が한", "café", "covid-19", "[SEP]"]
    texts = [*AWKWARD, *("".join(chance.choices(parts, k=8)) for _ in range(300))]
    texts += [unicodedata.normalize("NFD", text) for text in texts]
    expected = sequences(Tokenizer(vocabulary, 24).encode(list(map(clean, texts))))

    assert sequences(Tokenizer(vocabulary, 24).encode(texts)) == expected
    assert sequences(Tokenizer(describe(str(folder)).vocabulary, 24).encode(texts)) == expected
    served = tokenizers.Tokenizer.from_buffer(files.for_server(vocabulary, 24))
    assert [served.encode(text).ids for text in texts] == expected
    theirs = transformers.AutoTokenizer.from_pretrained(folder)(texts, truncation=True)
    assert theirs["input_ids"] == expected
    assert "token_type_ids" in theirs
