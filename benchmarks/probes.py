"""Timings that need TensorFlow in the timing process. Run by `sides.py`, in a child process."""

from __future__ import annotations

import json
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

from trainer.machine import device
from trainer.machine.settings import MachineSettings
from trainer.serving.settings import InferenceSettings
from trainer.text.tokenizer import Tokenizer


def product(order: dict[str, Any]) -> dict[str, float]:
    """The machine's limit: the best of several large matrix products, in GFLOP/s."""
    ranks, chosen = device.start(MachineSettings(device=order["device"]))
    from trainer.distributed.session import Session
    from trainer.machine.quiet import tf

    size = 8192 if chosen.kind == "gpu" else 3072
    with tf.Graph().as_default() as graph:
        matrix = tf.compat.v1.Variable(tf.random.normal([size, size]))
        corner = tf.matmul(matrix, matrix)[0, 0]
    session = Session(graph, chosen, ranks)
    session.run("a matrix", matrix.initializer)
    seconds = []
    for _ in range(7):
        began = time.perf_counter()
        session.run("a product", corner)
        seconds.append(time.perf_counter() - began)
    return {"rate": 2 * size**3 / min(seconds) / 1e9}


def infer(order: dict[str, Any]) -> dict[str, float]:
    """The seconds of `predict` and `embed` from file to outputs, each after a warm-up batch."""
    machine = MachineSettings(device=order["device"], precision=order["precision"])
    ranks, chosen = device.start(machine)
    from trainer.nn.heads import mean_vectors
    from trainer.serving import loaded, saved, streaming
    from trainer.tasks.base import create

    settings = InferenceSettings(model=order["model"], data=order["data"], machine=machine)
    model = saved.read(settings.model)
    tokenizer = Tokenizer(model.pretrained.vocabulary, model.card.max_length)
    seconds = {}
    for name, head in (("predict", create(model.card).infer), ("embed", mean_vectors)):
        ready = loaded.load(settings, model.pretrained.config, head, ranks, chosen)
        ready.forward.here(ready.session, tokenizer.encode(["warm up " * 64] * 16))
        began = time.perf_counter()
        chunks = streaming.outputs(
            settings, ready, tokenizer, streaming.count_rows(settings, ranks)
        )
        np.save(order["log"], np.concatenate([outputs for _, outputs in chunks]))
        seconds[name] = time.perf_counter() - began
        ready.session.close()
    return seconds


if __name__ == "__main__":
    probe = {"product": product, "infer": infer}[sys.argv[1]]
    print(json.dumps(probe(json.loads(Path(sys.argv[2]).read_text()))))
