"""`python -m trainer.training.trial DEVICE`: one real, compiled update of a small random BERT.

The doctor runs this in a child process, where a hang can be timed out. It needs no files.
"""

from __future__ import annotations

import json
import sys
import time

import numpy as np

from trainer import console
from trainer.distributed.start import start
from trainer.errors import TrainerError
from trainer.machine.settings import MachineSettings
from trainer.models.bert import Bert
from trainer.nn.batch import MicroBatch, Shape
from trainer.nn.tuning import Tuning
from trainer.text.tokens import Tokens
from trainer.training.settings import OptimiserSettings


def step(kind: str) -> dict[str, object]:
    ranks, chosen = start(MachineSettings(device=kind))
    from trainer.distributed.session import Session
    from trainer.machine.quiet import tf
    from trainer.nn import dropout, heads
    from trainer.nn.compiled.buffers import placeholders
    from trainer.nn.compiled.dropout import uniform
    from trainer.nn.compiled.model import CompiledModel
    from trainer.nn.compiled.plan import Plan
    from trainer.nn.parameters import Parameters
    from trainer.training.optimiser import CompiledAdamW

    began, config = time.perf_counter(), Bert(100, 64, 2, 2, 128)
    tokens = Tokens(np.arange(32), np.zeros(32, int), np.array([12, 20]), np.ones(2, int))
    sample = MicroBatch(tokens, np.arange(2))
    with tf.Graph().as_default() as graph:
        parameters, packed = Parameters(), placeholders()
        tables = dropout.draw_tables(config, tf.constant([1, 1]), 32, uniform)
        model = CompiledModel(config, parameters, Tuning(xla=True), sample, tables)
        loss, gradients, _ = model.backward(
            lambda encoder: tf.nn.softplus(heads.HEADS["cls"](encoder, 2)),
            tf.constant(1.0),
            lambda parameter: True,
        )
        optimiser = CompiledAdamW(OptimiserSettings(learning_rate=1e-3), gradients)
        plan = Plan(packed, 0, [loss, optimiser.norm], optimiser.values)

    session = Session(graph, chosen, ranks)
    initial = {w.name: w.initial(0, config.initializer_range) for w in parameters.weights()}
    session.load(
        [each.variable for each in parameters], [each.join(initial) for each in parameters]
    )
    session.run("start-up", [v.initializer for m in optimiser.moments.values() for v in m.values()])
    batch = MicroBatch(tokens, np.arange(2), shape=Shape(40, 8, 0, 2, 32))
    call = plan.pack(model.feed(batch) | optimiser.feed(1e-3, 1, 1.0))
    fetches, feed = call.for_session()
    (before, norm), (after, _) = (session.run("a trial step", fetches, feed) for _ in range(2))
    if not (np.isfinite(norm) and after < before):
        raise TrainerError(f"a step did not lower the loss ({before} to {after}, norm {norm})")
    return {"device": chosen.kind, "loss": float(before), "seconds": time.perf_counter() - began}


if __name__ == "__main__":
    try:
        print(json.dumps(step(sys.argv[1])))
    except TrainerError as error:
        console.say(f"error: {error}")
        sys.exit(error.exit_code)
