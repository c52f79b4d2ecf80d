"""The Triton kernels in the interpreter, against the plain graph with the same dropout masks."""

import numpy as np
import pytest
import torch

from tests.gpu import interpreter
from tests.models import tiny
from tests.models.harness import Built, random_tokens
from trainer.machine.quiet import tf
from trainer.nn import heads, pooling
from trainer.nn.batch import Shape
from trainer.nn.compiled.shapes import Padding
from trainer.nn.config import ACTIVATIONS
from trainer.nn.tuning import Tuning

TOKENS = random_tokens([70, 1, 33, 2, 5, 40], 48)  # and 41 of filler
KERNELS = Tuning(xla=True, triton=90)
SIZES = {"hidden_size": 64, "num_attention_heads": 2, "intermediate_size": 80}
DROPPED = {"embedding_dropout": 0.1, "attention_dropout": 0.2, "mlp_dropout": 0.15}
BIASED = {"norm_bias": True, "attention_bias": True, "mlp_bias": True}
IN_A_LAYER = {"attention.forward", "attention.delta", "attention.backward"}
IN_A_LAYER |= {"norm.forward", "norm.backward", "activation.forward", "activation.backward"}


@pytest.fixture
def launches(monkeypatch):
    return interpreter.use(monkeypatch)


def classifier(name):
    return lambda encoder: heads.HEADS[name](encoder, 2)


def model(model_type, **options):
    """The weights are scaled to the width, so that attention is neither even nor all on one key."""
    sizes = {"dim": 64, "n_heads": 2, "hidden_dim": 80} if model_type == "distilbert" else SIZES
    reference = tiny.reference(model_type, **sizes | options)
    for parameter in reference.parameters():
        parameter.data *= 0.6 if parameter.ndim == 2 else 1
    config, weights = tiny.ours(reference)
    made = {"mean_classifier.weight": (2, config.hidden_size), "mean_classifier.bias": (2,)}
    return config, weights | {k: torch.randn(shape).numpy() / 8 for k, shape in made.items()}


def assert_alike(config, weights, head, tuning=KERNELS, tolerance=1e-4, tokens=TOKENS):
    plain, fused = (
        Built(config, weights, head, each, training=True, length=80)
        for each in (Tuning(buckets=1), tuning)
    )
    fused.SHAPE = Padding.of(config, tuning).holding([Shape(len(tokens.ids) + 1, 8, 8, 4, 80)])
    (found, gradients), (expected, theirs) = (x.with_gradients(tokens) for x in (fused, plain))
    np.testing.assert_allclose(found, expected, atol=tolerance * max(1, np.abs(expected).max()))
    assert gradients.keys() >= theirs.keys()
    for name, gradient in gradients.items():
        wanted = theirs.get(name, np.zeros(1))  # The plain graph leaves out what has no effect.
        limit = tolerance * max(1, np.abs(wanted).max())
        np.testing.assert_allclose(gradient, wanted + 0 * gradient, atol=limit, err_msg=name)
    assert all(np.isfinite(gradient).all() for gradient in gradients.values())


@pytest.mark.parametrize(
    ("model_type", "head", "options"),
    [
        ("bert", "mean", {}),
        ("bert", "cls", {"classifier_dropout": 0.3}),
        ("roberta", "cls", {}),
        ("xlm-roberta", "mean", {"num_hidden_layers": 1}),
        ("distilbert", "cls", {}),
        ("electra", "mean", {"num_hidden_layers": 1}),
        ("albert", "cls", {"num_hidden_layers": 2, "hidden_dropout_prob": 0.1}),
        ("modernbert", "mean", DROPPED | {"num_hidden_layers": 2}),
        ("modernbert", "cls", DROPPED | BIASED | {"num_hidden_layers": 3}),
    ],
)
def test_whole_models(launches, model_type, head, options):
    assert_alike(*model(model_type, **options), classifier(head))
    assert launches.keys() >= IN_A_LAYER
    assert ("attention.rotate" in launches) == (model_type == "modernbert")


@pytest.mark.parametrize(
    ("model_type", "options"),
    [("mpnet", {}), ("deberta-v2", {}), ("bert", {"num_attention_heads": 4})],
)
def test_attention_that_is_not_covered_is_left_to_xla(launches, model_type, options):
    assert_alike(*model(model_type, num_hidden_layers=1, **options), classifier("mean"))
    assert launches.keys() == {name for name in IN_A_LAYER if "attention" not in name}


def test_fp16(launches):
    tuning = Tuning("fp16", xla=True, triton=90)
    assert_alike(*model("bert"), classifier("mean"), tuning, tolerance=5e-3)
    assert launches.keys() == IN_A_LAYER


def alone(block, model_type="bert", **sizes):
    """A head that is one block of the first layer, on the word embeddings."""
    config, weights = model(model_type, num_hidden_layers=1, **sizes)

    def head(net):
        x = tf.cast(block(net, config._layer(0), 4 * net.words()), tf.float32)
        return pooling.means(tf.sin(3 * x), net.inputs(pooling.row_tokens))

    return config, weights, head


@pytest.mark.parametrize(
    ("size", "reach", "rotary"),
    [(32, None, False), (48, 3, True), (64, 40, False), (80, None, True), (128, 0, False)],
)
def test_attention(launches, size, reach, rotary):
    def block(net, own, x):
        qkv = net.dense(x, own.query, own.key, own.value)
        qkv = net.attention.rotate(qkv, 100.0) if rotary else qkv
        return net.attention(qkv, 0) if reach is None else net.attention.local(qkv, 0, reach)

    assert_alike(*alone(block, hidden_size=2 * size))
    assert launches["attention.backward"] == 1


@pytest.mark.parametrize("block", [32, 64])
@pytest.mark.parametrize("lengths", [[64], [63], [1] * 8, [80, 47]])
def test_attention_at_the_edges_of_its_blocks(launches, lengths, block):
    def attention(net, own, x):
        return net.attention(net.dense(x, own.query, own.key, own.value), 0)

    tuning = Tuning(xla=True, triton=90, token_block=block)
    assert_alike(*alone(attention), tuning, tokens=random_tokens(lengths, 48))


@pytest.mark.parametrize("width", [48, 272])
@pytest.mark.parametrize("first", [False, True])
def test_norm_after_a_sum_or_before_the_next(launches, width, first):
    def block(net, own, x):
        y, mask = net.dense(x, own.attention_output), net.masks.tokens(1)
        if not first:
            return net.norm(y, own.attention_norm, 1e-5, mask, x)
        total = net.add(x, y, mask)
        return net.add(total, net.norm(total, own.attention_norm, 1e-5))

    assert_alike(*alone(block, hidden_size=width, num_attention_heads=1))
    assert launches == {"norm.forward": 1, "norm.backward": 1}


@pytest.mark.parametrize("gated", [False, True])
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations(launches, name, gated):
    def block(net, own, x):
        return (net.gated if gated else net.activation)(net.dense(x, own.intermediate), name)

    assert_alike(*alone(block, intermediate_size=96), tokens=random_tokens([20, 7], 48))
    assert launches == {"activation.forward": 1, "activation.backward": 1}
