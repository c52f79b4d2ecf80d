"""Prints a side's limit: the best of several large matmuls, in GFLOP/s. Run by `sides.py`."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable

SIZES = {"cpu": 3072, "gpu": 8192}


def ours(device: str) -> Callable[[], object]:
    from trainer.distributed.start import start
    from trainer.machine.settings import MachineSettings

    ranks, chosen = start(MachineSettings(device=device))
    from trainer.distributed.session import Session
    from trainer.machine.quiet import tf

    with tf.Graph().as_default() as graph:
        matrix = tf.compat.v1.Variable(tf.random.normal([SIZES[device]] * 2))
        corner = tf.matmul(matrix, matrix)[0, 0]
    session = Session(graph, chosen, ranks)
    session.run("a matrix", matrix.initializer)
    return lambda: session.run("a matmul", corner)


def peer(device: str, dtype: str) -> Callable[[], object]:
    import torch

    matrix = torch.randn([SIZES[device]] * 2, dtype=getattr(torch, dtype))
    matrix = matrix.cuda() if device == "gpu" else matrix
    return lambda: (matrix @ matrix.T)[0, 0].item()


def rate(device: str, peer_dtype: str | None = None) -> float:
    multiply, seconds = peer(device, peer_dtype) if peer_dtype else ours(device), []
    for _ in range(7):
        began = time.perf_counter()
        multiply()
        seconds.append(time.perf_counter() - began)
    return 2 * SIZES[device] ** 3 / min(seconds) / 1e9


if __name__ == "__main__":
    print(rate(*sys.argv[1:3]))
