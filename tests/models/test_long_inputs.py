"""ModernBERT's local layers take 8,192 tokens, and never hold an array of length by length."""

import functools

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.models import tiny
from tests.models.harness import Built, random_tokens
from trainer.exporting import graph
from trainer.machine.quiet import tf
from trainer.nn import pooling, tiles
from trainer.nn.batch import MicroBatch, Shape
from trainer.nn.compiled.program import Program
from trainer.nn.tuning import Tuning

LENGTH = 8192
TOKENS = random_tokens([LENGTH], 50)


def model_of(layer_type):
    sizes = {"hidden_size": 8, "num_attention_heads": 1, "intermediate_size": 8}
    layers = {"num_hidden_layers": 1, "layer_types": [layer_type], "local_attention": 128}
    return tiny.reference("modernbert", "encoder", **sizes, **layers)


def most_bytes(session):
    """Trace the session. The result tells the most that one op allocated in its last run."""
    found = tf.compat.v1.RunMetadata()
    options = tf.compat.v1.RunOptions(trace_level=tf.compat.v1.RunOptions.FULL_TRACE)
    session.run = functools.partial(session.run, options=options, run_metadata=found)
    return lambda: max(
        used.total_bytes
        for device in found.step_stats.dev_stats
        for op in device.node_stats
        for used in op.memory
    )


def built_for(length, model, xla):
    built = Built(*tiny.ours(model), pooling.mean_vectors, Tuning(xla=xla), training=True)
    built.SHAPE = Shape(tokens=length, sequences=8, selected=8, packs=1, width=length)
    return built


@pytest.fixture(autouse=True)
def _programs_run_op_by_op(monkeypatch):
    """A trace does not see what XLA allocates. It holds no array that the ops do not have."""
    monkeypatch.setattr(Program, "MARKS", ())


@pytest.fixture(scope="module")
def reference():
    """A local layer with its gradients, and its hidden states."""
    model = model_of("sliding_attention")
    states = model(torch.from_numpy(TOKENS.ids)[None]).last_hidden_state[0]
    states.mean(0).sin().sum().backward()
    return model, states.detach()


@pytest.mark.parametrize("xla", [False, True])
def test_training(reference, xla):
    model, _ = reference
    built = built_for(LENGTH, model, xla)
    allocated = most_bytes(built.session)
    found = built.gradients(TOKENS)
    assert allocated() < LENGTH**2
    for name, parameter in model.named_parameters():
        np.testing.assert_allclose(found[f"model.{name}"], parameter.grad, atol=1e-4)


def test_exported(reference):
    model, states = reference
    config, weights = tiny.ours(model)
    served = graph.build(config, lambda encoder: encoder.tokens(), weights)
    with tf.Graph().as_default() as imported:
        tf.import_graph_def(served.definition, name="")
    session, ids = graph.session(imported), TOKENS.ids[None]
    allocated = most_bytes(session)
    inputs = {"input_ids": ids, "attention_mask": 1 + 0 * ids, "token_type_ids": 0 * ids}
    found = session.run("scores:0", graph.feed(inputs | served.weights))
    assert allocated() < LENGTH**2
    np.testing.assert_allclose(found, states, atol=1e-4)


@pytest.mark.parametrize("xla", [False, True])
def test_the_measure_sees_the_scores_of_a_global_layer(xla):
    built = built_for(1024, model_of("full_attention"), xla)
    allocated = most_bytes(built.session)
    built.run(random_tokens([1024], 50))
    assert allocated() >= 4 * 1024**2


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(
    st.lists(st.integers(1, 70), min_size=1, max_size=6),
    st.integers(0, 20),
    st.sampled_from([1, 4, "compiled"]),
)
def test_tiles_give_each_token_the_keys_within_its_reach(lengths, reach, buckets):
    shape = Shape(sum(lengths) + 5, 6, 0, 0, 0) if buckets == "compiled" else None
    batch = MicroBatch(random_tokens(lengths, 50), shape=shape)
    layout, seen = tiles.tiles(batch, reach, 1 if shape else buckets, heads=1), []
    for queries, keys in zip(layout.queries, layout.keys, strict=True):
        for places, key_tokens, key_places in zip(queries.places, *keys, strict=True):
            seen += [key_tokens[abs(key_places - place) <= reach].tolist() for place in places]
    owners = np.repeat(np.arange(len(lengths)), lengths)
    for token, owner in enumerate(owners):
        near = (owners == owner) & (abs(np.arange(len(owners)) - token) <= reach)
        assert seen[layout.firsts[token]] == np.flatnonzero(near).tolist()
