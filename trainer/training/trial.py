"""`python -m trainer.training.trial DEVICE`: one real update of a small random BERT.

The doctor runs this in a child process, where a hang can be timed out. It needs no files.
"""

from __future__ import annotations

import json
import sys
import time

import numpy as np

from trainer import console
from trainer.errors import TrainerError
from trainer.machine import device
from trainer.machine.settings import MachineSettings
from trainer.models.config import BertConfig
from trainer.nn.layout import Layout
from trainer.nn.tuning import Tuning
from trainer.text.tokens import Tokens
from trainer.training.settings import OptimiserSettings


def step(kind: str) -> dict[str, object]:
    ranks, chosen = device.start(MachineSettings(device=kind))
    from trainer.distributed.session import Session
    from trainer.machine.quiet import tf
    from trainer.models import encoder
    from trainer.nn import dropout, heads, inputs, parameters
    from trainer.training.optimiser import AdamW

    began = time.perf_counter()
    config, tuning = BertConfig(100, 64, 2, 2, 128), Tuning(buckets=2, xla=True)
    tokens = Tokens(np.arange(32), np.zeros(32, int), np.array([12, 20]), np.ones(2, int))
    layout = Layout(tokens, np.arange(2), config, tuning)
    with tf.Graph().as_default() as graph:
        weights, arrays = parameters.Parameters(config), inputs.Inputs(layout)
        noise = dropout.Dropout(arrays, config, tf.constant([1, 1], tf.int64), 32)
        logits = heads.HEADS["cls"](encoder.Encoder(config, weights, arrays, tuning, noise), 2)
        loss = tf.reduce_mean(tf.nn.softplus(logits))
        optimiser = AdamW(OptimiserSettings(), list(weights))
        update = optimiser.apply_gradients(optimiser.compute_gradients(loss))

    session = Session(graph, chosen, ranks)
    start = {name: weights.fresh(name, seed=0) for name in weights.used()}
    session.load([each.variable for each in weights], [each.join(start) for each in weights])
    session.run("start-up", [v.initializer for m in optimiser.moments.values() for v in m.values()])
    feed = arrays.feed(layout) | optimiser.feed(1e-3, 1, 1.0)
    feed[optimiser.accumulator.has_earlier] = False
    before, norm, _ = session.run("a trial step", [loss, optimiser.norm, update], feed)
    after = session.run("a trial step", loss, feed)
    if not (np.isfinite(norm) and after < before):
        raise TrainerError(f"a step did not lower the loss ({before} to {after}, norm {norm})")
    return {"device": chosen.kind, "loss": float(before), "seconds": time.perf_counter() - began}


if __name__ == "__main__":
    try:
        print(json.dumps(step(sys.argv[1])))
    except TrainerError as error:
        console.say(f"error: {error}")
        sys.exit(error.exit_code)
