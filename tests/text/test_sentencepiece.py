"""A folder with only a SentencePiece model, as DeBERTa-v3's are, gives the ids of transformers."""

import pytest
from transformers import AutoTokenizer

from tests.text import made_up
from tests.text.test_kinds import assert_same_ids, write
from trainer.errors import UsageError
from trainer.text import files


@pytest.mark.parametrize(
    ("model_type", "config", "trained"),
    [
        ("deberta-v2", {"do_lower_case": False, "vocab_type": "spm"}, {}),  # as Microsoft's
        ("deberta-v2", {"do_lower_case": True, "split_by_punct": True}, {}),
        ("deberta-v2", {"add_prefix_space": False}, {"normalization_rule_name": "identity"}),
        ("albert", {}, {}),
        ("albert", {"do_lower_case": False, "keep_accents": True, "add_prefix_space": False}, {}),
    ],
)
def test_ids_equal_transformers_before_and_after_saving(tmp_path, model_type, config, trained):
    made_up.write_sentencepiece(tmp_path, model_type, **trained)
    write(tmp_path, "tokenizer_config.json", config)
    vocabulary, reference = made_up.read(tmp_path), AutoTokenizer.from_pretrained(tmp_path)
    assert_same_ids(vocabulary, reference)
    roles = vocabulary.pad_id, vocabulary.mask_id, vocabulary.unknown_id
    assert roles == (reference.pad_token_id, reference.mask_token_id, reference.unk_token_id)
    assert set(vocabulary.is_special.nonzero()[0]) == set(reference.all_special_ids)

    reference.save_pretrained(tmp_path)
    assert_same_ids(made_up.read(tmp_path), reference)
    for name, data in files.for_model(vocabulary, 100).items():
        (tmp_path / name).write_bytes(data)
    assert_same_ids(made_up.read(tmp_path), reference)
    assert_same_ids(vocabulary, AutoTokenizer.from_pretrained(tmp_path))


def test_added_tokens_follow_the_mask(tmp_path):
    size = made_up.write_sentencepiece(tmp_path, "deberta-v2")
    write(tmp_path, "added_tokens.json", {"[MASK]": size, "covid-19": size + 1})
    write(tmp_path, "special_tokens_map.json", files.wordpiece.ROLES)
    vocabulary = made_up.read(tmp_path)
    assert_same_ids(vocabulary, AutoTokenizer.from_pretrained(tmp_path))
    assert vocabulary.is_special[size:].tolist() == [True, False]


def test_another_kind_of_model_or_a_damaged_one_is_refused(tmp_path):
    made_up.write_sentencepiece(tmp_path, "deberta-v2", kind="bpe")
    with pytest.raises(UsageError, match=r"spm\.model is not a unigram model"):
        made_up.read(tmp_path)
    for content in ("", "version https://git-lfs.github.com/spec/v1"):
        write(tmp_path, "spm.model", content)
        with pytest.raises(UsageError, match=r"spm\.model is damaged"):
            made_up.read(tmp_path)
