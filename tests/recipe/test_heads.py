"""The RCNN heads, with their gradients, against PyTorch's LSTM."""

import numpy as np
import pytest
import torch

from tests.models.harness import Built, random_tokens
from trainer.models.bert import Bert
from trainer.nn import heads
from trainer.nn.encoder import Encoder

CONFIG, UNITS, WIDE = Bert(50, 8, 1, 2, 8, 64).with_dropout(0.0), 200, 408
SHAPES = CONFIG.shapes() | {"rcnn.attention.weight": (1, WIDE)}
for module, shape in {
    "dense": (8, WIDE),
    "classifier": (3, 8),
    "attention_classifier": (3, WIDE),
}.items():
    SHAPES |= {f"rcnn.{module}.weight": shape, f"rcnn.{module}.bias": shape[:1]}
for way in ("forward", "backward"):
    SHAPES |= {f"rcnn.lstm.{way}.weight": (208, 800), f"rcnn.lstm.{way}.bias": (800,)}
WEIGHTS = {
    name: (0.1 * np.random.default_rng(n).standard_normal(shape) + ("Norm.w" in name)).astype("f4")
    for n, (name, shape) in enumerate(SHAPES.items())
}
TOKENS = random_tokens([2, 11, 5, 3, 6], 50, windows=[1, 1, 2, 1])


def before_each(x, w, way):
    """PyTorch's gates are input, forget, cell, output."""
    order = np.arange(4 * UNITS).reshape(4, -1)[[0, 2, 1, 3]].ravel()
    weight, bias = w[f"rcnn.lstm.{way}.weight"].T[order], w[f"rcnn.lstm.{way}.bias"][order]
    parts = {"weight_ih_l0": weight[:, :8], "weight_hh_l0": weight[:, 8:], "bias_ih_l0": bias}
    parts["bias_hh_l0"] = torch.tensor([0.0, 1, 0, 0]).repeat_interleave(UNITS)
    parts = {name: value.contiguous() for name, value in parts.items()}
    states, _ = torch.func.functional_call(torch.nn.LSTM(8, UNITS), parts, (x,))
    return torch.cat([torch.zeros(1, UNITS), states[:-1]])


def reference(head, w):
    """One sequence at a time, so with no padding at all."""
    hidden = torch.tensor(Built(CONFIG, WEIGHTS, Encoder.tokens).run(TOKENS))
    sequences = [
        torch.cat(
            [before_each(x, w, "forward"), x, before_each(x.flip(0), w, "backward").flip(0)], 1
        )
        for x in hidden.split(TOKENS.lengths.tolist())
    ]

    def dense(name, x):
        return x @ w[f"rcnn.{name}.weight"].T + w[f"rcnn.{name}.bias"]

    for x in torch.cat(sequences).split(TOKENS.row_lengths.tolist()):
        if head == "rcnn":
            yield dense("classifier", dense("dense", x).relu().amax(0))
        else:
            shares = (x.tanh() @ w["rcnn.attention.weight"][0]).softmax(0)
            yield dense("attention_classifier", (shares @ x).tanh())


@pytest.mark.parametrize("head", ["rcnn", "rcnn-att"])
def test_outputs_and_gradients(head):
    def build(weights):
        return Built(CONFIG, weights, lambda encoder: heads.HEADS[head](encoder, 3), training=True)

    w = {name: torch.tensor(value, requires_grad=True) for name, value in WEIGHTS.items()}
    expected = torch.stack(list(reference(head, w)))
    expected.sin().sum().backward()
    built = build(WEIGHTS)
    np.testing.assert_allclose(built.run(TOKENS), expected.detach(), atol=1e-5)
    gradients = built.gradients(TOKENS)
    for name in (name for name in gradients if name.startswith("rcnn.")):
        np.testing.assert_allclose(gradients[name], w[name].grad, atol=2e-5, err_msg=name)
    assert not any(g.any() for g in built.gradients(TOKENS.take(np.arange(0))).values())

    # Numerically too, and so through the LSTM into BERT.
    name = "bert.encoder.layer.0.output.LayerNorm.weight"
    way = 0.003 * gradients[name] / np.linalg.norm(gradients[name])
    up, down = (
        np.sin(build(WEIGHTS | {name: WEIGHTS[name] + d}).run(TOKENS), dtype=float).sum()
        for d in (way, -way)
    )
    assert (up - down) / 2 == pytest.approx(gradients[name] @ way, rel=0.01)
