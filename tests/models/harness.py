"""The encoder in a session of its own, and the same model in transformers."""

import numpy as np

from trainer.distributed.session import DERIVED
from trainer.machine.quiet import tf
from trainer.nn.batch import SAMPLE, MicroBatch, Shape
from trainer.nn.compiled import buffers
from trainer.nn.compiled.model import model_for
from trainer.nn.compiled.plan import Plan
from trainer.nn.parameters import Parameters
from trainer.nn.tuning import Tuning
from trainer.text.tokens import Tokens


class Built:
    """With `Tuning(xla=True)`, every micro-batch is padded to one shape with room to spare."""

    SHAPE = Shape(tokens=192, sequences=16, selected=64, packs=4, width=64)

    def __init__(self, config, weights, head, tuning=None, training=False, length=64):
        self.config, self.tuning = config, tuning or Tuning()
        self.plans = {}
        with tf.Graph().as_default() as graph:
            self.parameters, self.packed = Parameters(), buffers.placeholders()
            self.seed = tf.compat.v1.placeholder(tf.int64, [2])
            seed = self.seed if training else None
            self.model = model_for(config, self.parameters, self.tuning, SAMPLE, seed, length)
            self.outputs = self.model.forward(head)
            if training:
                self.backward = self.model.backward(
                    lambda encoder: tf.sin(head(encoder)), tf.constant(1.0), lambda _: True
                )
        options = tf.compat.v1.ConfigProto()
        options.graph_options.rewrite_options.disable_meta_optimizer = True
        self.session = tf.compat.v1.Session(graph=graph, config=options)
        for each in self.parameters:
            start = each.variable.initializer
            self.session.run(start, {start.inputs[1]: each.join(weights)})
        self.session.run(graph.get_collection(DERIVED))

    def run(self, tokens, slots=None, step=1, fetches=None):
        slots = np.arange(len(tokens)) if slots is None else slots
        batch = MicroBatch(tokens, slots, shape=self.SHAPE if self.tuning.xla else None)
        feed = self.model.feed(batch) | {self.seed: [0, step]}
        wanted = self.outputs if fetches is None else fetches
        if not self.tuning.xla:
            return self.session.run(wanted, feed)
        flat = tuple(tf.nest.flatten(wanted))
        if flat not in self.plans:
            self.plans[flat] = Plan(self.packed, self.tuning.triton, flat)
        values = self.session.run(*self.plans[flat].pack(feed).for_session())
        found = tf.nest.pack_sequence_as(wanted, values)
        return found[: len(tokens)] if fetches is None else found

    def gradients(self, tokens, slots=None):
        return self.with_gradients(tokens, slots)[1]

    def with_gradients(self, tokens, slots=None):
        """The sum of the outputs' sines, and its gradients by weight name."""
        loss, gradients, words = self.backward
        fetches = [loss, list(gradients.values()), [] if words is None else words]
        loss, values, by_token = self.run(tokens, slots, fetches=fetches)
        pairs = zip(gradients, values, strict=True)
        found = {name: part for each, value in pairs for name, part in each.split(value).items()}
        if words is None:
            return loss, found
        table = self.config.word_embeddings
        found[table.name] = np.zeros(table.shape, np.float32)
        np.add.at(found[table.name], tokens.ids, by_token[: len(tokens.ids)])
        assert not by_token[len(tokens.ids) :].any(), "filler has no gradient"
        return loss, found


def random_tokens(lengths, vocab_size, windows=None, seed=0):
    random, lengths = np.random.default_rng(seed), np.array(lengths, np.int64)
    windows = np.ones(len(lengths), np.int64) if windows is None else np.array(windows)
    total = lengths.sum()
    return Tokens(
        random.integers(1, vocab_size, total), random.integers(0, 2, total), lengths, windows
    )


def padded(tokens):
    """As transformers takes them."""
    import torch

    mask = np.arange(tokens.lengths.max()) < tokens.lengths[:, None]
    ids, types = np.zeros((2, *mask.shape), np.int64)
    ids[mask], types[mask] = tokens.ids, tokens.types
    arrays = {"input_ids": ids, "token_type_ids": types, "attention_mask": mask.astype(np.int64)}
    return {name: torch.from_numpy(array) for name, array in arrays.items()}
