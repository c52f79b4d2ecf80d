"""The index arrays that an export works out, against those that the trainer does."""

import dataclasses

import numpy as np
import pytest

from tests.models.harness import random_tokens
from trainer.data.tagging import Column, Tagging
from trainer.machine.quiet import tf
from trainer.models.config import BertConfig
from trainer.nn.layout import Layout
from trainer.nn.tuning import Tuning
from trainer.serving.export import graph
from trainer.serving.export.padded import PaddedInputs
from trainer.serving.export.signatures import TaggedWords
from trainer.tasks import TASKS
from trainer.tasks.base import create
from trainer.tasks.card import Card


@pytest.mark.parametrize("kinds", [1, 2])
def test_every_array_equals_the_layouts(kinds):
    config, random = BertConfig(50, 24, 1, 3, 40, 64, kinds), np.random.default_rng(0)
    with tf.Graph().as_default() as built:
        inputs = PaddedInputs(config)
        names = [name for name in dir(inputs) if name[0] != "_"]
        tensors = {name: inputs[name] for name in names if name not in ("feed", "placeholders")}
    assert len(tensors) >= 14
    with graph.session(built) as session:
        for _ in range(20):
            lengths = random.integers(2, 40, random.integers(1, 7))
            tokens = random_tokens(np.sort(lengths), 50)  # as the layout's bucket has them
            # Padding anywhere, and with any ids.
            mask = random.permuted(np.arange(45) < tokens.lengths[:, None], axis=1)
            ids, types = random.integers(-5, 500, (2, *mask.shape))
            ids[mask], types[mask] = tokens.ids, tokens.types
            given = {"input_ids": ids, "attention_mask": mask, "token_type_ids": types}
            layout = Layout(tokens, np.arange(len(tokens)), config, Tuning(buckets=1))
            for name, found in session.run(tensors, graph.feed(given)).items():
                np.testing.assert_array_equal(found, getattr(layout, name), name, strict=True)


@pytest.mark.parametrize(
    ("task", "head"),
    [(task, head) for task, info in TASKS.items() for head in info.heads if info.predicts],
)
def test_every_head_finds_the_arrays_that_it_reads(task, head):
    """A new array in `Layout` that a head reads needs its twin in `PaddedInputs`."""

    class Anything(dict):
        def __missing__(self, name):
            return np.zeros(1, np.float32)

    card, signature, usual = Card(task, head, ("a", "b"), 16), None, set()
    if task == "tag":
        tagging = Tagging((Column("tags", card.labels),), (Column("case", ("up",)),), roles=True)
        card = dataclasses.replace(card, tagging=tagging, lstm_depth=2 * (head == "bilstm-crf"))
        signature, usual = TaggedWords(features=1), {"word_mask", "feature_ids"}
    usual |= {"input_ids", "attention_mask", "token_type_ids"}
    built = graph.build(BertConfig(50, 8, 1, 2, 8, 16), create(card).infer, Anything(), signature)
    fed = {node.name for node in built.definition.node if node.op == "Placeholder"}
    assert fed - built.weights.keys() == usual
