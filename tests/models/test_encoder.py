"""The unpadded encoder and its hand-written gradients, against transformers."""

import dataclasses

import numpy as np
import pytest
import torch
import transformers

from tests.models.harness import Built, padded, random_tokens
from tests.support import CHINESE, TINY
from trainer.machine.quiet import tf
from trainer.models import pretrained, weights
from trainer.models.bert import Bert
from trainer.nn import heads, pooling
from trainer.nn.encoder import Encoder
from trainer.nn.tuning import Tuning
from trainer.text.tokenizer import Tokenizer

TEXTS = {
    TINY: ["", "Fine.", "The parcel came late, and the café's naïve courier shrugged. " * 3, "No"],
    CHINESE: [
        "原告与被告于2010年登记结婚，婚后生育一女。",
        "好",
        "本院认为，夫妻感情确已破裂，应准予离婚。" * 2,
    ],
}
SMALL = Bert(50, 24, 3, 3, 40, 64).with_dropout(0.0)
LENGTHS = [2, 31, 7, 7, 64, 3, 12]


@pytest.fixture(scope="module")
def reference():
    """Weights far from BERT's small start, so that an error in any term shows."""
    torch.manual_seed(0)
    config = transformers.BertConfig(**SMALL.to_json(), num_labels=5)
    model = transformers.BertForSequenceClassification(config)
    for parameter in model.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    return model


@pytest.fixture(scope="module")
def small(reference):
    return {name: value.detach().numpy() for name, value in reference.named_parameters()}


def classifier(encoder):
    return heads.HEADS["cls"](encoder, 5)


@pytest.mark.parametrize("name", [TINY, CHINESE])
def test_hidden_states_equal_transformers_on_real_weights(name):
    model = pretrained.describe(name)
    tokens = Tokenizer(model.vocabulary, 64).encode(TEXTS[name])
    theirs = transformers.AutoTokenizer.from_pretrained(name)(
        TEXTS[name], padding=True, truncation=True, max_length=64, return_tensors="pt"
    )
    with torch.no_grad():
        expected = transformers.BertModel.from_pretrained(name)(**theirs).last_hidden_state

    built = Built(
        model.config,
        weights.load(model.location, model.config),
        lambda e: (e.tokens(), e.cls_tokens()),
    )
    states, firsts = built.run(tokens)
    np.testing.assert_allclose(states, expected[theirs["attention_mask"].bool()], atol=1e-4)
    np.testing.assert_allclose(firsts, expected[:, 0], atol=1e-4)


@pytest.mark.parametrize(
    "tuning", [Tuning(), Tuning(buckets=1), Tuning(buckets=9), Tuning(xla=True)], ids=str
)
@pytest.mark.parametrize("head", ["cls", "mean"])
def test_gradients_equal_pytorchs(reference, small, head, tuning):
    tokens = random_tokens(LENGTHS, SMALL.vocab_size)
    batch = padded(tokens)
    reference.zero_grad()
    if head == "cls":
        expected = reference(**batch).logits
    else:
        mask = batch["attention_mask"][..., None]
        expected = (reference.bert(**batch).last_hidden_state * mask).sum(1) / mask.sum(1)
    expected.sin().sum().backward()

    built = Built(SMALL, small, classifier if head == "cls" else pooling.mean_vectors, tuning, True)
    np.testing.assert_allclose(built.run(tokens), expected.detach(), atol=1e-5)
    ours = built.gradients(tokens)
    for name, parameter in reference.named_parameters():
        theirs = 0 * small[name] if parameter.grad is None else parameter.grad.numpy()
        np.testing.assert_allclose(ours.get(name, 0), theirs, atol=5e-5, rtol=1e-4, err_msg=name)


@pytest.mark.parametrize("activation", ["gelu_new", "relu"])
def test_other_activations(reference, small, activation):
    config = dataclasses.replace(SMALL, hidden_act=activation)
    model = transformers.BertModel(transformers.BertConfig(**config.to_json()))
    model.load_state_dict(reference.bert.state_dict())
    tokens = random_tokens([9], SMALL.vocab_size)
    expected = model(**padded(tokens)).last_hidden_state[0].detach()
    np.testing.assert_allclose(
        Built(config, small, Encoder.tokens).run(tokens), expected, atol=1e-5
    )


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precision_gives_nearly_the_same_gradients(small, precision):
    tokens = random_tokens(LENGTHS, SMALL.vocab_size)
    exact, half = (
        np.concatenate([g.ravel() for g in built.gradients(tokens).values()])
        for built in (Built(SMALL, small, classifier, Tuning(p), True) for p in ("fp32", precision))
    )
    assert half.dtype == np.float32
    assert 0 < np.linalg.norm(half - exact) / np.linalg.norm(exact) < 0.03


def test_an_output_does_not_depend_on_batch_mates(small):
    tokens, built = random_tokens(LENGTHS, SMALL.vocab_size), Built(SMALL, small, classifier)
    alone = [built.run(tokens.take(np.array([row])))[0] for row in range(len(tokens))]
    np.testing.assert_allclose(built.run(tokens), alone, atol=1e-5)


def test_windows_are_pooled_into_their_row(small):
    built = Built(SMALL, small, lambda e: [pool(e) for pool in pooling.POOLINGS.values()])
    apart = random_tokens([5, 9, 4], SMALL.vocab_size)
    mean, cls, largest = built.run(apart)
    joined = built.run(dataclasses.replace(apart, windows=np.array([1, 2])))
    expected = (9 * mean[1] + 4 * mean[2]) / 13, cls[1:].mean(0), largest[1:].max(0)
    for ours, first, second in zip(joined, (mean, cls, largest), expected, strict=True):
        np.testing.assert_allclose(ours, [first[0], second], atol=1e-5)


class TestDropout:
    CONFIG = SMALL.with_dropout(0.2)

    def test_masks_follow_the_slot_and_not_the_cut_of_the_batch(self, small):
        tokens = random_tokens(LENGTHS, SMALL.vocab_size, windows=[1, 2, 1, 1, 1, 1])
        whole = Built(self.CONFIG, small, classifier, Tuning(buckets=3), True)
        other = Built(self.CONFIG, small, classifier, Tuning(buckets=1, xla=True), True)
        parts = [np.array([5, 1]), np.array([], int), np.array([0, 2, 3, 4])]
        summed = [other.gradients(tokens.take(slots), slots) for slots in parts]
        for name, gradient in whole.gradients(tokens).items():
            assert not summed[1][name].any(), "a rank with no rows adds nothing"
            np.testing.assert_allclose(sum(s[name] for s in summed), gradient, atol=1e-4)
        assert np.abs(whole.run(tokens) - whole.run(tokens, step=2)).min() > 0
        assert np.abs(whole.run(tokens) - whole.run(tokens, np.arange(6) + 1)).min() > 0

    def test_the_short_cut_in_the_last_layer_drops_the_same(self, small):
        def both_ways(encoder):
            return tf.stack([encoder.cls_tokens(), encoder.first_tokens(encoder.tokens())])

        built = Built(self.CONFIG, small, both_ways, training=True)
        short, full = built.run(random_tokens(LENGTHS, SMALL.vocab_size))
        np.testing.assert_allclose(short, full, atol=1e-5)

    def test_gradients_match_finite_differences(self, small):
        tokens, random = random_tokens(LENGTHS, SMALL.vocab_size), np.random.default_rng(1)
        gradients = Built(self.CONFIG, small, classifier, training=True).gradients(tokens)
        way = {name: 3e-4 * random.standard_normal(g.shape) for name, g in gradients.items()}
        losses = [
            np.sin(
                Built(self.CONFIG, moved, classifier, training=True).run(tokens), dtype=float
            ).sum()
            for moved in ({k: small[k] + sign * way[k] for k in way} for sign in (1, -1))
        ]
        slope = sum((gradients[name] * way[name]).sum() for name in way)
        assert (losses[0] - losses[1]) / 2 == pytest.approx(slope, rel=0.01)

    def test_rate_and_independence(self, small):
        def masks(encoder):
            return tf.stack([tf.gather(*encoder.masks.tokens(site)) for site in (0, 1)])

        built = Built(self.CONFIG, small, masks, training=True)
        first, second = built.run(random_tokens([64] * 40, SMALL.vocab_size))
        assert set(np.unique(first)) == {0, 1.25}
        assert (first == 0).mean() == pytest.approx(0.2, abs=0.01)
        for one, other in ((first, second), (first[1:], first[:-1]), (first[64:], first[:-64])):
            assert abs(np.corrcoef(one.ravel(), other.ravel())[0, 1]) < 0.02
