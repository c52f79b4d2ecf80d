"""The ONNX graph of every task and head against the TensorFlow graph that it came from."""

import collections
import dataclasses

import numpy as np
import onnx
import pytest

from tests.models import tiny
from trainer.exporting import graph
from trainer.inference.onnx import runtime
from trainer.inference.onnx.translate import translatable_graph, translate
from trainer.machine.quiet import tf
from trainer.models.bert import Bert
from trainer.tasks import registry
from trainer.tasks.base import create
from trainer.tasks.card import Card
from trainer.tasks.tag.tagging import Column, Tagging

BERT = Bert(50, 8, 2, 2, 16, 32)
HEADS = [
    (task, head)
    for task, spec in registry.installed().items()
    for head in (spec.heads if task in ("classify", "tag") else spec.heads[:1])
    if spec.predicts
]


def task_with(name, head):
    card = Card(name, head, ("a", "b"), 16)
    if name == "tag":
        columns = Column("tags", ("O", "B-a", "I-a"), "BIO"), Column("kinds", card.labels)
        tagging = Tagging(columns, (Column("case", ("up",)),), roles=True)
        depth = 2 * (head == "bilstm-crf")
        card = card.with_details(tagging=dataclasses.asdict(tagging), lstm_depth=depth)
    return create(card)


def batches(names):
    """Padding stands anywhere. There is a row of zeros, a batch of one, and one without words."""
    random = np.random.default_rng(0)
    for rows, words in ((5, 0.6), (1, 0.6), (2, 0), (0, 0)):
        mask = random.random((rows, 21)) < np.array([0.9, 0, 0.2, 1, 0.5])[:rows, None]
        given = {
            "input_ids": random.integers(5, 50, mask.shape),
            "attention_mask": mask,
            "token_type_ids": random.integers(0, 2, mask.shape),
            "feature_ids": random.integers(0, 2, (*mask.shape, 1)),
        }
        marks = mask & (random.random(mask.shape) < words)
        yield {name: np.int32(given.get(name, marks)) for name in names}


def compare(config, task):
    """Returns how many ops of each kind the graph has in int8."""
    random = np.random.default_rng(0)
    with translatable_graph() as built:
        traced = graph.trace(config, task.infer, task.exporter.signature)
    weights = {
        name: 0.3 * random.standard_normal(shape, np.float32) + ("norm" in name.lower())
        for name, shape in traced.parameters.shapes().items()
    }
    model = translate(*traced, weights, axes=("batch", "length"))
    onnx.checker.check_model(model, full_check=True)
    quantised = translate(*traced, weights, int8=True)
    served, in_int8 = (runtime.session(each.SerializeToString(), 1) for each in (model, quantised))
    values = {each.value: each.join(weights) for each in traced.parameters}
    with graph.session(built) as session:
        for inputs in batches(task.exporter.signature.inputs):
            expected = session.run(list(traced.outputs.values()), values | graph.feed(inputs))
            for found, wanted in zip(served.run(None, inputs), expected, strict=True):
                np.testing.assert_allclose(found, wanted, rtol=0, atol=1e-4, strict=True)
            for found, wanted in zip(in_int8.run(None, inputs), expected, strict=True):
                assert found.shape == wanted.shape
                assert (np.abs(found - wanted) > 0.2).sum() <= 0.1 * found.size
    return collections.Counter(node.op_type for node in quantised.graph.node)


@pytest.mark.parametrize(("task", "head"), HEADS)
def test_every_head(task, head):
    kinds = compare(BERT, task_with(task, head))
    assert (kinds["LayerNormalization"], kinds["Gelu"]) == (5, 2)


@pytest.mark.parametrize("model_type", tiny.TYPES)
def test_every_architecture(model_type):
    config, _ = tiny.ours(tiny.reference(model_type))
    kinds = compare(config, task_with("classify", "cls"))
    layers = config.num_hidden_layers
    assert kinds["LayerNormalization"] > 2 * layers
    assert kinds["Gelu"] >= layers
    assert kinds["Erf"] == kinds["Reciprocal"] == 0
    in_fp32 = model_type == "albert"  # One of its matrices would cost too much accuracy.
    assert kinds["MatMulInteger"] >= (4 - in_fp32) * layers


def test_loops_are_translated_in_a_process_that_has_trained(request):
    if tf.compat.v1.control_flow_v2_enabled():
        request.addfinalizer(tf.compat.v1.enable_control_flow_v2)
    tf.compat.v1.disable_control_flow_v2()
    assert compare(BERT, task_with("tag", "crf"))["Loop"] == 3
    assert not tf.compat.v1.control_flow_v2_enabled()
