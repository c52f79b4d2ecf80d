"""Timings that need TensorFlow in the timing process. Run by `sides.py`, in a child process."""

from __future__ import annotations

import json
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

from trainer.distributed.start import start
from trainer.machine.settings import MachineSettings
from trainer.serving.settings import InferenceSettings
from trainer.text.tokenizer import Tokenizer


def matmul(order: dict[str, Any]) -> dict[str, float]:
    """The machine's limit: the best of several large matmuls, in GFLOP/s."""
    ranks, chosen = start(MachineSettings(device=order["device"]))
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
        session.run("a matmul", corner)
        seconds.append(time.perf_counter() - began)
    return {"rate": 2 * size**3 / min(seconds) / 1e9}


def infer(order: dict[str, Any]) -> dict[str, float]:
    """The seconds of `predict` and `embed` from file to outputs, each after a warm-up batch."""
    machine = MachineSettings(device=order["device"], precision=order["precision"])
    ranks, chosen = start(machine)
    from trainer.serving import saved, streaming
    from trainer.serving.predictor import HEAD, Predictor

    settings = InferenceSettings(model=order["model"], data=order["data"], machine=machine)
    model = saved.read_trained(settings.model)
    tokenizer = Tokenizer(model.pretrained.vocabulary, model.card.max_length)
    seconds = {}
    for name, output in (("predict", HEAD), ("embed", "mean")):
        predictor = Predictor(model, [output], ranks, chosen, machine)
        predictor.run_local(output, tokenizer.encode(["warm up " * 64] * 16))
        began = time.perf_counter()
        with streaming.input_rows(settings, ranks, tokenizer) as source:
            chunks = map(tokenizer.encode_rows, source.chunks(predictor.compile_seconds))
            outputs = [predictor.run_local(output, tokens) for tokens in chunks]
        np.save(order["log"], np.concatenate(outputs))
        seconds[name] = time.perf_counter() - began
        predictor.close()
    return seconds


if __name__ == "__main__":
    probe = {"matmul": matmul, "infer": infer}[sys.argv[1]]
    print(json.dumps(probe(json.loads(Path(sys.argv[2]).read_text()))))
