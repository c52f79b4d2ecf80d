"""A published model of each architecture against transformers. Downloads about 3 GB."""

import numpy as np
import pytest
import torch
import transformers

from tests.models.harness import Built
from tests.runs import ROWS
from trainer.models import pretrained, weights
from trainer.nn.tuning import Tuning
from trainer.text.tokenizer import Tokenizer

TEXTS = [
    "Fine.",
    "The parcel came late, and the café's naïve courier shrugged. 原告与被告 Привет! " * 12,
    "Is anybody there?",
]
MODELS = {  # whether each has a masked language model head
    "distilbert/distilroberta-base": True,
    "FacebookAI/xlm-roberta-base": True,
    "distilbert/distilbert-base-uncased": True,
    "sentence-transformers/all-mpnet-base-v2": False,
    "answerdotai/ModernBERT-base": True,
    "albert/albert-base-v2": True,
}


@pytest.mark.parametrize(("name", "has_head"), MODELS.items())
def test_hidden_states_and_masked_word_probabilities(name, has_head):
    texts = [text.strip() for text in TEXTS]
    given = transformers.AutoTokenizer.from_pretrained(name)(
        texts, padding=True, truncation=True, max_length=200, return_tensors="pt"
    )
    real, few = given["attention_mask"].bool(), slice(12)
    kind = transformers.AutoModelForMaskedLM if has_head else transformers.AutoModel
    theirs = kind.from_pretrained(name)
    if theirs.config.model_type == "albert":
        # The file has the trained bias, and zeros under its other name. transformers 5 takes those.
        assert not theirs.predictions.decoder.bias.any()
        theirs.predictions.decoder.bias = theirs.predictions.bias
    with torch.no_grad():
        found = theirs(**given, output_hidden_states=True)
    expected = [found.hidden_states[-1][real].numpy()]
    expected += [found.logits[real][few].softmax(1).numpy()] if has_head else []
    settled = slice(None)
    if theirs.config.model_type == "modernbert":
        # Its activations reach 30,000, and at the odd token fp32 is not good to 1e-4.
        with torch.no_grad():
            exact = theirs.base_model.double()(**given).last_hidden_state[real].numpy()
        rounding = np.abs(expected[0] - exact).max(axis=1)
        settled = rounding < 1e-4
        print(f"\n{(~settled).sum()} of {len(exact)} tokens are off fp64, by {rounding.max():.1e}")
        assert settled.mean() > 0.99
    expected[0] = expected[0][settled]
    del found, theirs

    def outputs(net):
        return [net.tokens()] + [
            net.config.masked_lm_logits(net, net.tokens()[few]) for _ in range(has_head)
        ]

    model = pretrained.describe(name)
    tokens = Tokenizer(model.vocabulary, 200).encode(texts)
    assert tokens.ids.tolist() == given["input_ids"][real].tolist()
    built = Built(model.config, weights.load(model.location, model.config), outputs)
    states, *logits = built.run(tokens)
    ours = [states[settled], *(torch.from_numpy(each).softmax(1).numpy() for each in logits)]
    for one, other in zip(ours, expected, strict=True):
        print(f"\n{name}: {np.abs(one - other).max():.1e} among values to {np.abs(one).max():.3g}")
        np.testing.assert_allclose(one, other, atol=1e-4, rtol=1e-4)


def test_modernbert_at_its_longest():
    """One global layer and two local ones, on the fused kernels."""
    name = "answerdotai/ModernBERT-base"
    model = pretrained.describe(name)
    config = model.config.first_layers(3)
    tokens = Tokenizer(model.vocabulary, 8192).encode([" ".join(row["text"] for row in ROWS * 2)])
    assert len(tokens.ids) == 8192
    theirs = transformers.AutoModel.from_pretrained(name)
    theirs.layers = theirs.layers[:3]
    with torch.no_grad():
        expected = theirs(torch.tensor(tokens.ids[None]).long()).last_hidden_state[0].numpy()
    found = weights.load(model.location, config)
    states = Built(config, found, lambda net: net.tokens(), Tuning(fused=True)).run(tokens)
    print(f"\n{np.abs(states - expected).max():.1e} among values to {np.abs(states).max():.3g}")
    np.testing.assert_allclose(states, expected, atol=1e-4, rtol=1e-4)
