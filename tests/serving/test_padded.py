"""The index arrays that an export works out, against those that the trainer does."""

import dataclasses

import numpy as np
import pytest

from tests.models.harness import random_tokens
from trainer.exporting import graph
from trainer.machine.quiet import tf
from trainer.models.bert import Bert
from trainer.nn.batch import MicroBatch
from trainer.nn.encoder import Encoder
from trainer.nn.heads import HEADS
from trainer.nn.padded import PaddedInputs
from trainer.nn.parameters import Parameter, Parameters
from trainer.nn.tuning import Tuning
from trainer.tasks import registry
from trainer.tasks.base import create
from trainer.tasks.card import Card
from trainer.tasks.tag.tagging import Column, Tagging


@pytest.mark.parametrize("kinds", [1, 2])
def test_every_array_equals_the_hosts(kinds):
    config, random = Bert(50, 24, 2, 3, 40, 64, kinds), np.random.default_rng(0)
    with tf.Graph().as_default() as built:
        inputs = PaddedInputs()
        for head in HEADS.values():
            with tf.name_scope("head"):
                head(Encoder(config, Parameters(), inputs, Tuning(buckets=1)), 2)
    assert len(tf.nest.flatten(list(inputs.requested.values()))) >= 14
    with graph.session(built) as session:
        for _ in range(20):
            tokens = random_tokens(random.integers(2, 40, random.integers(1, 7)), 50)
            # Padding anywhere, and with any ids.
            mask = random.permuted(np.arange(45) < tokens.lengths[:, None], axis=1)
            ids, types = random.integers(-5, 500, (2, *mask.shape))
            ids[mask], types[mask] = tokens.ids, tokens.types
            given = {"input_ids": ids, "attention_mask": mask, "token_type_ids": types}
            expected = inputs.feed(MicroBatch(tokens))
            found = session.run(list(expected), graph.feed(given))
            for (tensor, theirs), ours in zip(expected.items(), found, strict=True):
                np.testing.assert_array_equal(ours, theirs, tensor.name, strict=True)


@pytest.mark.parametrize(
    ("task", "head"),
    [
        (task, head)
        for task, info in registry.installed().items()
        for head in info.heads
        if info.predicts
    ],
)
def test_every_head_finds_the_arrays_that_it_reads(task, head, monkeypatch):
    """An index array that a head reads must be written in the backend's operations."""

    monkeypatch.setattr(Parameter, "join", lambda self, arrays: None)
    card, usual = Card(task, head, ("a", "b"), 16), set()
    if task == "tag":
        tagging = Tagging((Column("tags", card.labels),), (Column("case", ("up",)),), roles=True)
        card = card.with_details(
            tagging=dataclasses.asdict(tagging), lstm_depth=2 * (head == "bilstm-crf")
        )
        usual = {"word_mask", "feature_ids"}
    usual |= {"input_ids", "attention_mask", "token_type_ids"}
    built = graph.build(
        Bert(50, 8, 1, 2, 8, 16), create(card).infer, {}, create(card).exporter.signature
    )
    fed = {node.name for node in built.definition.node if node.op == "Placeholder"}
    assert fed - built.weights.keys() == usual
