"""A config is read in each spelling, saved so that transformers reads the same, or refused."""

import json

import pytest
import transformers

from tests.models import tiny
from trainer.errors import UsageError
from trainer.models.config import ARCHITECTURES, parse

SIZES = {"vocab_size": 50, "hidden_size": 24, "num_attention_heads": 3, "intermediate_size": 40}
MODERN = SIZES | {"model_type": "modernbert", "num_hidden_layers": 5}


def document(model_type, **changes):
    values = {"vocab_size": 50, "pad_token_id": 1} | (tiny.V3 if "deberta" in model_type else {})
    found = json.loads(transformers.AutoConfig.for_model(model_type, **values).to_json_string())
    return found | changes


@pytest.mark.parametrize("model_type", tiny.TYPES)
def test_transformers_reads_back_what_was_read(model_type):
    original = tiny.reference(model_type, "encoder", pad_token_id=3).config
    config = parse(json.loads(original.to_json_string()), "config.json")
    saved = json.loads(json.dumps(config.to_json()))
    assert parse(saved, "config.json") == config
    read_back = transformers.AutoConfig.for_model(**saved).to_dict()
    assert {key: read_back[key] for key in original.to_dict()} == original.to_dict()


@pytest.mark.parametrize("model_type", tiny.TYPES)
def test_defaults_are_those_of_transformers(model_type):
    whole = document(model_type)
    sizes = {"model_type", "num_hidden_layers", "dim", "n_layers", "n_heads", "hidden_dim", *SIZES}
    sizes |= tiny.V3.keys()
    assert parse({key: whole[key] for key in sizes & whole.keys()}, "") == parse(whole, "")


def test_modernbert_in_both_spellings():
    old = MODERN | {"global_attn_every_n_layers": 2, "global_rope_theta": 5, "local_rope_theta": 7}
    new = json.loads(transformers.AutoConfig.for_model(**old).to_json_string())
    new = {key: value for key, value in new.items() if key not in old.keys() - MODERN.keys()}
    config = parse(old, "")
    assert config == parse(new, "")
    assert old.items() <= parse(new, "").to_json().items()
    assert parse(old | {"local_rope_theta": None}, "").local_rope_theta == 5
    assert config.first_layers(2).to_json()["layer_types"] == new["layer_types"][:2]


@pytest.mark.parametrize(("model_type", "most"), [("roberta", 510), ("mpnet", 510), ("bert", 512)])
def test_the_longest_input(model_type, most):
    config = parse(document(model_type), "")
    config.check_length(most)
    with pytest.raises(UsageError, match=f"Use --max-length {most} or less"):
        config.check_length(most + 1)


def test_one_dropout_rate_replaces_all():
    config = parse(document("distilbert"), "")
    assert (config.dropout, config.with_dropout(0.3).dropout) == (None, 0.3)
    saved = config.with_dropout(0.3).to_json()
    assert {value for key, value in saved.items() if "dropout" in key} == {0.3}


def test_deberta_takes_an_absent_key_as_transformers_does():
    whole = document("deberta-v2")
    assert parse(whole | {"pos_att_type": "c2p|p2c"}, "") == parse(whole, "")
    for key in tiny.V3.keys() - {"max_relative_positions"}:
        with pytest.raises(UsageError, match=key):
            parse({name: value for name, value in whole.items() if name != key}, "")


def test_alberts_layers_are_frozen_together_or_not_at_all():
    config = parse(document("albert"), "")
    assert {weight.depth for weight in config.weights()} == {0, 12}
    for layers in (None, 0, 12):
        config.check_frozen(layers)
    with pytest.raises(UsageError, match=r"Use 0 to freeze the embeddings alone, or 12"):
        config.check_frozen(6)


def test_another_type_is_refused_with_the_list():
    with pytest.raises(UsageError, match="model_type 'gpt2'") as error:
        parse({"model_type": "gpt2"}, "config.json")
    assert all(repr(each.MODEL_TYPE) in str(error.value) for each in ARCHITECTURES)


@pytest.mark.parametrize(
    ("model_type", "changes", "message"),
    [
        ("xlm-roberta", {"position_embedding_type": "rotary"}, "'rotary'.* only 'absolute'"),
        ("roberta", {"is_decoder": True}, "is_decoder True"),
        ("roberta", {"pad_token_id": None}, "pad_token_id is missing or invalid"),
        ("roberta", {"classifier_dropout": 1}, "classifier_dropout is missing or invalid"),
        ("distilbert", {"activation": "mish"}, "'mish'.* only 'gelu' or"),
        ("distilbert", {"dim": "768"}, "dim is missing or invalid"),
        ("electra", {"embedding_size": 0}, "embedding_size is missing or invalid"),
        ("mpnet", {"relative_attention_num_buckets": 64}, "64.* only 32"),
        ("albert", {"num_hidden_groups": 2}, "num_hidden_groups 2.* only 1"),
        ("albert", {"inner_group_num": 2}, "inner_group_num 2.* only 1"),
        ("deberta-v2", {"conv_kernel_size": 3}, "conv_kernel_size 3.* only 0"),
        ("deberta-v2", {"pos_att_type": "c2p"}, r"pos_att_type \['c2p'\]"),
        ("deberta-v2", {"share_att_key": False}, "share_att_key False"),
        ("deberta-v2", {"position_biased_input": True}, "position_biased_input True"),
        ("deberta-v2", {"type_vocab_size": 2}, "type_vocab_size 2.* only 0"),
        ("deberta-v2", {"embedding_size": 128}, "embedding_size 128.* only 1536"),
        ("deberta-v2", {"attention_head_size": 32}, "attention_head_size 32.* only 64"),
        ("deberta-v2", {"position_buckets": -1}, "position_buckets is missing or invalid"),
        ("modernbert", {"is_causal": True}, "is_causal True"),
        ("modernbert", {"classifier_pooling": "max"}, "'max'.* only 'cls' or 'mean'"),
        ("modernbert", {"rope_scaling": {"factor": 2}}, "rope_scaling"),
        ("modernbert", {"rope_parameters": {"full_attention": {"rope_type": "yarn"}}}, "'yarn'"),
        ("modernbert", {"rope_parameters": {"rope_theta": 1}}, "rope_parameters is .* invalid"),
        ("modernbert", {"layer_types": ["full_attention"]}, "layer_types is missing or invalid"),
        ("modernbert", {"layer_types": ["linear_attention"]}, "'linear_attention'"),
    ],
)
def test_refused(model_type, changes, message):
    with pytest.raises(UsageError, match=message):
        parse(document(model_type, **changes), "config.json")
