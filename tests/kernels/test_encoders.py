"""Whole encoders on the fused kernels, against the plain graph with the same dropout masks."""

import numpy as np
import pytest

from tests.models import tiny
from tests.models.harness import Built, random_tokens
from trainer.nn import heads
from trainer.nn.tuning import Tuning

TOKENS = random_tokens([2, 31, 7, 7, 64, 3, 12], 48)
DROPPED = {"embedding_dropout": 0.1, "attention_dropout": 0.2, "mlp_dropout": 0.15}


def classifier(encoder):
    return heads.HEADS["cls"](encoder, 2)


@pytest.mark.parametrize(
    ("model_type", "options", "precision", "tolerance"),
    [
        ("bert", {}, "fp32", 2e-5),
        ("bert", {"hidden_act": "relu"}, "fp32", 2e-5),
        ("bert", {}, "bf16", 4e-2),
        ("distilbert", {}, "fp32", 2e-5),
        ("electra", {}, "fp32", 2e-5),
        ("mpnet", {}, "fp32", 2e-5),
        ("deberta-v2", {}, "fp32", 2e-5),
        ("deberta-v2", {}, "bf16", 4e-2),
        ("albert", {"hidden_dropout_prob": 0.1, "attention_probs_dropout_prob": 0.1}, "fp32", 2e-5),
        ("modernbert", DROPPED | {"num_hidden_layers": 2}, "fp32", 2e-5),
    ],
)
def test_outputs_and_gradients(model_type, options, precision, tolerance):
    config, weights = tiny.ours(tiny.reference(model_type, **options))
    plain, fused = (
        Built(config, weights, classifier, tuning, training=True)
        for tuning in (Tuning(buckets=1), Tuning(precision, fused=True))
    )
    assert "TrainerNormGrad" in {op.type for op in fused.session.graph.get_operations()}
    np.testing.assert_allclose(fused.run(TOKENS), plain.run(TOKENS), atol=tolerance)
    found, expected = fused.gradients(TOKENS), plain.gradients(TOKENS)
    assert found.keys() == expected.keys()
    for name, gradient in expected.items():
        limit = tolerance * max(1, np.abs(gradient).max())
        np.testing.assert_allclose(found[name], gradient, atol=limit, err_msg=name)
