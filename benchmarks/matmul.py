"""Prints the machine's limit: the best of several large matmuls, in GFLOP/s. Run by `sides.py`."""

from __future__ import annotations

import sys
import time

from trainer.distributed.start import start
from trainer.machine.settings import MachineSettings


def rate(device: str) -> float:
    ranks, chosen = start(MachineSettings(device=device))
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
    return 2 * size**3 / min(seconds) / 1e9


if __name__ == "__main__":
    print(rate(sys.argv[1]))
