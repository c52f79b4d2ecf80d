"""The encoder in a session of its own, and the same model in transformers."""

import numpy as np

from trainer.machine.quiet import tf
from trainer.models.encoder import Encoder
from trainer.nn.dropout import Dropout
from trainer.nn.inputs import Inputs
from trainer.nn.layout import SAMPLE, Layout
from trainer.nn.parameters import Parameters
from trainer.nn.tuning import Tuning
from trainer.text.tokens import Tokens


class Built:
    def __init__(self, config, weights, head, tuning=None, training=False):
        self.config, self.tuning = config, tuning or Tuning()
        with tf.Graph().as_default() as graph:
            self.parameters = Parameters(config)
            self.inputs = Inputs(Layout(SAMPLE, np.arange(1), config, self.tuning))
            self.seed = tf.compat.v1.placeholder(tf.int64, [2])
            dropout = Dropout(self.inputs, config, self.seed, 64) if training else None
            encoder = Encoder(config, self.parameters, self.inputs, self.tuning, dropout)
            self.outputs = head(encoder)
            if training:
                loss = tf.reduce_sum(tf.sin(self.outputs))
                self.slopes = tf.gradients(loss, [each.value for each in self.parameters])
        self.session = tf.compat.v1.Session(graph=graph)
        for each in self.parameters:
            start = each.variable.initializer
            self.session.run(start, {start.inputs[1]: each.join(weights)})

    def run(self, tokens, slots=None, step=1, fetches=None):
        slots = np.arange(len(tokens)) if slots is None else slots
        feed = self.inputs.feed(Layout(tokens, slots, self.config, self.tuning))
        fetches = self.outputs if fetches is None else fetches
        return self.session.run(fetches, feed | {self.seed: [0, step]})

    def gradients(self, tokens, slots=None):
        """Of the sum of the outputs' sines, by weight name."""
        values = self.run(tokens, slots, fetches=self.slopes)
        pairs = zip(self.parameters, values, strict=True)
        return {name: part for each, value in pairs for name, part in each.split(value).items()}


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
