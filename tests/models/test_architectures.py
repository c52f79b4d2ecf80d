"""Each architecture's forward pass, gradients and heads, against transformers."""

import dataclasses
import itertools

import numpy as np
import pytest
import torch
from transformers.models.deberta_v2.modeling_deberta_v2 import make_log_bucket_position
from transformers.models.mpnet.modeling_mpnet import MPNetEncoder

from tests.models import tiny
from tests.models.harness import Built, random_tokens
from trainer.machine.quiet import tf
from trainer.models import mpnet
from trainer.nn import heads, pooling
from trainer.nn.tuning import Tuning

LENGTHS = [2, 31, 7, 7, 64, 3, 12]
TOKENS = random_tokens(LENGTHS, 48)
TOKENS = dataclasses.replace(TOKENS, ids=TOKENS.ids + 1)  # Ids 0 and 1 may be padding.
_BIASES = dict.fromkeys(["norm_bias", "attention_bias", "mlp_bias", "classifier_bias"], True)
VARIANTS = [
    *((name, {}) for name in tiny.TYPES),
    ("roberta", {"pad_token_id": 0, "type_vocab_size": 2}),
    ("electra", {"embedding_size": 24}),
    ("deberta-v2", tiny.V3 | {"pooler_hidden_act": "relu"}),
    (
        "modernbert",
        _BIASES
        | {"classifier_pooling": "mean", "hidden_activation": "silu", "local_attention": 40}
        | {"num_hidden_layers": 2, "layer_types": ["sliding_attention", "full_attention"]},
    ),
]
DISTINCT = [name for name in tiny.TYPES if name != "xlm-roberta"]


def classifier(encoder):
    return heads.HEADS["cls"](encoder, 2)


def assert_same_gradients(found, expected):
    for name, gradient in expected.items():
        np.testing.assert_allclose(found.get(name, 0), gradient, atol=1e-4, rtol=1e-4, err_msg=name)


@pytest.mark.parametrize(("model_type", "options"), VARIANTS)
def test_hidden_states_logits_and_gradients(model_type, options):
    model = tiny.reference(model_type, **options)
    config, weights = tiny.ours(model)
    given = tiny.inputs(config, TOKENS)
    logits, states = model(**given).logits, model.base_model(**given).last_hidden_state
    logits.sin().sum().backward()

    built = Built(config.with_dropout(0.0), weights, classifier, Tuning(buckets=3), training=True)
    hidden = Built(config, weights, lambda encoder: encoder.tokens(), Tuning(buckets=1))
    np.testing.assert_allclose(built.run(TOKENS), logits.detach(), atol=1e-4)
    expected = states[given["attention_mask"].bool()].detach()
    np.testing.assert_allclose(hidden.run(TOKENS), expected, atol=1e-4)
    assert_same_gradients(built.gradients(TOKENS), {k: v.grad for k, v in model.named_parameters()})


@pytest.mark.parametrize(
    ("model_type", "head", "options"),
    [
        *itertools.product(DISTINCT, ["token_classifier", "question_answering", "masked_lm"], [{}]),
        ("deberta-v2", "masked_lm", {"legacy": False}),
    ],
)
def test_heads_on_tokens(model_type, head, options):
    def logits(net):
        if head == "masked_lm":
            return config.masked_lm_logits(net, net.tokens())
        before = config.before_tagger if head == "token_classifier" else config.before_answer
        name = getattr(config.OUTPUT_LAYERS, head, "classifier")
        return heads.output_layer(net, name, before(net, net.tokens()), 2)

    model = tiny.reference(model_type, head, **options)
    config, weights = tiny.ours(model)
    given = tiny.inputs(config, TOKENS)
    with torch.no_grad():
        found = model(**given)
    expected = found.logits if "logits" in found else torch.stack(found[:2], dim=2)
    built = Built(config, weights, logits, Tuning(buckets=1))
    assert built.parameters.shapes().keys() == weights.keys()
    np.testing.assert_allclose(
        built.run(TOKENS), expected[given["attention_mask"].bool()], atol=1e-4
    )


@pytest.mark.parametrize("model_type", DISTINCT)
def test_compiled_equals_plain_with_dropout(model_type):
    options = {"classifier_dropout": 0.3}
    if model_type == "modernbert":
        options |= {"embedding_dropout": 0.1, "attention_dropout": 0.2, "mlp_dropout": 0.15}
        options |= {"num_hidden_layers": 2}
    if model_type == "albert":
        options = {"hidden_dropout_prob": 0.1, "attention_probs_dropout_prob": 0.2}
    if model_type == "deberta-v2":
        options = {"pooler_dropout": 0.2, "cls_dropout": 0.3}
    config, weights = tiny.ours(tiny.reference(model_type, **options))
    plain, compiled = (
        Built(config, weights, classifier, Tuning(xla=xla), training=True) for xla in (False, True)
    )
    assert np.abs(plain.run(TOKENS) - plain.run(TOKENS, step=2)).min() > 0
    parts = [np.array([5, 1]), np.array([], int), np.array([0, 2, 3, 4, 6])]
    shards = [compiled.gradients(TOKENS.take(slots), slots) for slots in parts]
    summed = {name: sum(shard[name] for shard in shards) for name in shards[0]}
    assert summed.keys() == weights.keys()
    assert_same_gradients(plain.gradients(TOKENS), summed)


@pytest.mark.parametrize("model_type", ["mpnet", "deberta-v2"])
def test_empty_cells_add_nothing_to_the_distances_where_there_is_no_filler(model_type):
    config, weights = tiny.ours(tiny.reference(model_type, num_hidden_layers=1))
    plain, compiled = (
        Built(config, weights, pooling.mean_vectors, Tuning(buckets=1, xla=xla), training=True)
        for xla in (False, True)
    )
    compiled.SHAPE = compiled.SHAPE._replace(tokens=len(TOKENS.ids))
    assert_same_gradients(compiled.gradients(TOKENS), plain.gradients(TOKENS))


@pytest.mark.parametrize(
    ("model_type", "options", "rates"),
    [
        ("albert", {"hidden_dropout_prob": 0.2}, {"attended": 0.2, "output": 0, "tagger": 0.1}),
        ("deberta-v2", {"cls_dropout": 0.3}, {"pooler": 0, "classifier": 0.3, "tagger": 0.1}),
        ("roberta", {}, {"attended": 0.1, "classifier": 0.1, "tagger": 0.1}),
        ("roberta", {"classifier_dropout": 0.3}, {"hidden": 0.1, "classifier": 0.3, "tagger": 0.3}),
        ("distilbert", {"qa_dropout": 0.4}, {"attended": 0, "classifier": 0.2, "answer": 0.4}),
        ("modernbert", {"mlp_dropout": 0.2}, {"hidden": 0, "mlp": 0.2, "classifier": 0}),
    ],
)
def test_each_dropout_has_its_own_rate(model_type, options, rates):
    def dropped(net):
        masks = (net.masks.tokens(0, kind) for kind in rates)
        kept = [tf.ones(1) if mask is None else tf.sign(mask.table[:-1]) for mask in masks]
        return 1 - tf.stack([tf.reduce_mean(each) for each in kept])

    config, weights = tiny.ours(tiny.reference(model_type, **options))
    found = Built(config, weights, dropped, training=True).run(TOKENS)
    np.testing.assert_allclose(found, list(rates.values()), atol=0.015)


@pytest.mark.parametrize("model_type", ["mpnet", "modernbert", "deberta-v2"])
def test_half_precision_gives_nearly_the_same_gradients(model_type):
    config, weights = tiny.ours(tiny.reference(model_type, num_hidden_layers=2))
    builds = (
        Built(config.with_dropout(0.1), weights, classifier, Tuning(precision, 1), training=True)
        for precision in ("fp32", "bf16")
    )
    exact, half = (
        np.concatenate([g.ravel() for g in built.gradients(TOKENS).values()]) for built in builds
    )
    assert 0 < np.linalg.norm(half - exact) / np.linalg.norm(exact) < 0.05


def test_mpnets_buckets():
    distances = torch.arange(-600, 601)
    expected = MPNetEncoder.relative_position_bucket(distances).tolist()
    assert [mpnet.bucket(n) for n in distances.clamp(-128, 128).tolist()] == expected


@pytest.mark.parametrize("positions", [512, 1024, 2048])
def test_debertas_buckets(positions):
    options = tiny.V3 | {"max_position_embeddings": positions}
    config, _ = tiny.ours(tiny.reference("deberta-v2", **options))
    behind = -torch.arange(-2 * positions, 2 * positions + 1)
    expected = (make_log_bucket_position(behind, 256, positions).long() + 256).clamp(0, 511)
    assert np.pad(config.buckets(), positions, "edge").tolist() == expected.tolist()


def test_debertas_distances_are_dropped_anew_in_each_layer():
    def masks(net):
        rows = net.attention.within_reach(config.buckets())
        found = (net.masks.table_rows(layer, rows, 32) for layer in range(2))
        return tf.stack([tf.gather(*mask) for mask in found])

    config, weights = tiny.ours(tiny.reference("deberta-v2"))
    first, second = Built(config, weights, masks, training=True).run(TOKENS)
    assert 0.05 < (first == 0).mean() < 0.15
    assert (first != second).any()
    np.testing.assert_array_equal(first[0], first[1])  # The farthest distances share a row.
